/* A stream's send queue, and the registered ring through which all that it writes is copied. */
#pragma once

#include <infiniband/verbs.h>

#include "rsocket/cursor.h"
#include "rsocket/protocol.h"

struct outbox {
	struct ibv_qp *qp;
	struct ibv_mr *mr; /* the ring, then a place for a note in each entry of the queue */
	uint32_t ring_size, queue_size, inline_size;
	uint64_t written, freed; /* bytes of the ring */
	uint64_t posted, completed;
};

/* Stands for a message in a WRITE that has none. No real one is all ones. */
#define NO_MESSAGE UINT32_MAX

/* The owner has set the QP and the sizes. */
int outbox_open(struct outbox *box);
void outbox_close(struct outbox *box);

static inline bool outbox_is_empty(const struct outbox *box)
{
	return box->posted == box->completed;
}

static inline bool outbox_is_full(const struct outbox *box)
{
	return box->posted - box->completed == box->queue_size;
}

/* The most that one outbox_write() can take now. */
uint32_t outbox_room(const struct outbox *box);

/* These write to the start of @to. A note is at most a struct mapped_target, and needs no room. */
int outbox_write(struct outbox *box, struct cursor *data, uint32_t size, const struct target *to,
		 uint32_t message);
int outbox_note(struct outbox *box, const void *note, uint32_t size, const struct target *to,
		uint32_t message);

/* The oldest has completed, with this in its wr_id. */
void outbox_complete(struct outbox *box, uint64_t wr_id);
