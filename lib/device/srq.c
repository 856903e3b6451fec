/* Shared receive queues. */
#include <stdlib.h>

#include "device/internal.h"

static void describe(const struct soft_srq *srq, struct ibv_srq_attr *attr)
{
	*attr = (struct ibv_srq_attr){ srq->rq.queue.depth, srq->rq.max_sge, srq->rq.limit };
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct soft_srq *srq;

	if (!pd || !init || !init->attr.max_wr || init->attr.max_wr > MAX_QUEUE_DEPTH ||
	    init->attr.max_sge > MAX_SGE)
		return verbs_null(-EINVAL);
	srq = calloc(1, sizeof(*srq));
	if (!srq || recv_queue_init(&srq->rq, init->attr.max_wr, init->attr.max_sge)) {
		free(srq);
		return verbs_null(-ENOMEM);
	}
	srq->ibv = (struct ibv_srq){ .context = pd->context,
				     .srq_context = init->srq_context,
				     .pd = pd };
	describe(srq, &init->attr);
	engine_lock();
	pd_add_users(pd, 1);
	engine_unlock();
	return &srq->ibv;
}

EXPORT int ibv_destroy_srq(struct ibv_srq *ibv)
{
	struct soft_srq *srq;

	if (!ibv)
		return verbs_errno(-EINVAL);
	srq = soft_srq(ibv);
	engine_lock();
	if (srq->users) {
		engine_unlock();
		return verbs_errno(-EBUSY);
	}
	async_discard(ibv->context, &srq->async);
	pd_add_users(ibv->pd, -1);
	engine_unlock();

	async_await_acks(__func__, &srq->async);
	work_queue_free(&srq->rq.queue);
	free(srq);
	return 0;
}

EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	if (!srq || !attr)
		return verbs_errno(-EINVAL);
	engine_lock();
	describe(soft_srq(srq), attr);
	engine_unlock();
	return 0;
}

/* Only the limit can change: the device does not advertise IBV_DEVICE_SRQ_RESIZE. */
EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	if (!srq || !attr || mask & ~IBV_SRQ_LIMIT)
		return verbs_errno(-EINVAL);
	if (!mask)
		return 0;
	if (attr->srq_limit > soft_srq(srq)->rq.queue.depth)
		return verbs_errno(-EINVAL);
	engine_lock();
	soft_srq(srq)->rq.limit = attr->srq_limit;
	engine_unlock();
	return 0;
}

int soft_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	int err = 0;

	engine_lock();
	while (wr && !(err = recv_queue_post(&soft_srq(srq)->rq, wr)))
		wr = wr->next;
	engine_unlock();
	if (err && bad_wr)
		*bad_wr = wr;
	return verbs_errno(err);
}
