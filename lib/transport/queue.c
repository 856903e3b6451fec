#include "transport/queue.h"

#include <assert.h>
#include <stdlib.h>

#include "base/reason.h"

int work_queue_init(struct work_queue *queue, uint32_t depth, size_t entry_size)
{
	*queue = (struct work_queue){ .entry_size = roundup(entry_size, sizeof(uint64_t)),
				      .depth = depth,
				      .mask = power_of_two_from(depth) - 1 };
	queue->entries = reallocarray(NULL, queue->mask + 1, queue->entry_size);
	return queue->entries ? 0 : -ENOMEM;
}

void work_queue_free(struct work_queue *queue)
{
	free(queue->entries);
}

int work_queue_resize(struct work_queue *queue, uint32_t depth)
{
	struct work_queue old = *queue, new;
	int err =
		depth < work_queue_count(&old)
			? refuse(EINVAL, "the queue holds %u entries, more than the new size of %u",
				 work_queue_count(&old), depth)
			: work_queue_init(&new, depth, old.entry_size);

	if (err)
		return err;
	while (work_queue_count(&old))
		memcpy(work_queue_at(&new, new.tail++), work_queue_at(&old, old.head++),
		       old.entry_size);
	work_queue_free(&old);
	*queue = new;
	return 0;
}

int recv_queue_init(struct recv_queue *rq, const void *pd, uint32_t depth, uint32_t max_sge)
{
	*rq = (struct recv_queue){ .pd = pd, .max_sge = MAX(max_sge, 1) };
	return work_queue_init(&rq->queue, depth, recv_wqe_size(rq->max_sge));
}

int recv_queue_post(struct recv_queue *rq, const struct ibv_recv_wr *wr)
{
	struct recv_wqe *wqe = work_queue_at(&rq->queue, rq->queue.tail);

	if ((uint32_t)wr->num_sge > rq->max_sge)
		return refuse(EINVAL, "num_sge is %d, and the queue was created for %u",
			      wr->num_sge, rq->max_sge);
	if (wr->num_sge && !wr->sg_list)
		return refuse(EINVAL, "num_sge is %d, and sg_list is NULL", wr->num_sge);
	if (work_queue_count(&rq->queue) == rq->queue.depth)
		return refuse(ENOMEM, "the receive queue is full, with %u requests",
			      rq->queue.depth);
	wqe->wr_id = wr->wr_id;
	wqe->sge_count = wr->num_sge;
	for (uint32_t i = 0; i < wqe->sge_count; i++)
		wqe->sges[i] = wr->sg_list[i];
	rq->queue.tail++;
	return 0;
}

bool recv_queue_take(struct recv_queue *rq, struct recv_wqe *wqe)
{
	const struct recv_wqe *oldest = work_queue_at(&rq->queue, rq->queue.head);

	if (!work_queue_count(&rq->queue))
		return false;
	assert(oldest->sge_count <= rq->max_sge);
	memcpy(wqe, oldest, recv_wqe_size(oldest->sge_count));
	rq->queue.head++;
	return true;
}
