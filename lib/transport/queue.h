/* Work queues: rings of equally sized entries, and the receive queue built on one. */
#pragma once

#include <infiniband/verbs.h>

#include "base/util.h"

/* The indices run freely; entries from @head up to @tail are in use. */
struct work_queue {
	uint8_t *entries;
	size_t entry_size;
	uint32_t depth; /* how many entries it may hold */
	uint32_t mask;	/* the number allocated, which is a power of two, less 1 */
	uint32_t head, tail;
};

/* Returns 0 or -ENOMEM. */
int work_queue_init(struct work_queue *queue, uint32_t depth, size_t entry_size);
void work_queue_free(struct work_queue *queue);

/* Keeps the entries. Returns -EINVAL if there are more than @depth of them, or -ENOMEM. */
int work_queue_resize(struct work_queue *queue, uint32_t depth);

static inline uint32_t work_queue_count(const struct work_queue *queue)
{
	return queue->tail - queue->head;
}

static inline void *work_queue_at(const struct work_queue *queue, uint32_t index)
{
	return queue->entries + (index & queue->mask) * queue->entry_size;
}

struct recv_wqe {
	uint64_t wr_id;
	uint32_t sge_count;
	uint32_t ticket; /* for lib/strict, which writes it before the entry is posted */
	struct ibv_sge sges[];
};

/* A QP's own receive queue, or an SRQ. */
struct recv_queue {
	struct work_queue queue;
	const void *pd;
	uint32_t max_sge;
	uint32_t limit; /* of an SRQ: falling below it raises one event */
};

static inline size_t recv_wqe_size(uint32_t sge_count)
{
	return sizeof(struct recv_wqe) + sge_count * sizeof(struct ibv_sge);
}

int recv_queue_init(struct recv_queue *rq, const void *pd, uint32_t depth, uint32_t max_sge);

/* Returns -EINVAL for too many pieces, -ENOMEM when full. */
int recv_queue_post(struct recv_queue *rq, const struct ibv_recv_wr *wr);

/* Move the oldest entry to @wqe, which has room for one. False if there is none. */
bool recv_queue_take(struct recv_queue *rq, struct recv_wqe *wqe);
