/* Shared receive queues, basic and XRC. */
#include <stdlib.h>

#include "carrier/shm/slots.h"
#include "verbs/calls.h"
#include "verbs/cq_lock.h"

enum { XRC_PARTS = IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ };

static void free_srq(void *srq)
{
	work_queue_free(&soft_srq(srq)->rq.queue);
	free(srq);
}

static unsigned count_unacked(const void *srq)
{
	return ((const struct soft_srq *)srq)->async.unacked;
}

static const struct object_type srq_type = { "SRQ", free_srq, count_unacked };

/* The XRC queues. It changes under the control lock and the first data shard's. */
static struct table by_number;

struct soft_srq *srq_find(const struct soft_qp *qp, uint32_t srqn)
{
	struct table_node *node = table_find(&by_number, srqn);
	struct soft_srq *srq = node ? container_of(node, struct soft_srq, by_number) : NULL;

	return srq && srq->xrcd->domain == qp->xrc_domain ? srq : NULL;
}

static void describe(const struct soft_srq *srq, struct ibv_srq_attr *attr)
{
	*attr = (struct ibv_srq_attr){ srq->rq.queue.depth, srq->rq.max_sge, srq->rq.limit };
}

static void add_users(struct soft_srq *srq, int count)
{
	pd_add_users(srq->ibv.pd, OBJECT_SRQ, count);
	if (srq->xrcd) {
		srq->xrcd->users += count;
		soft_cq(srq->cq)->users += count;
	}
}

static int add_xrc_queue(struct soft_srq *srq)
{
	int err = process_enter_again();

	if (err)
		return err;
	cq_admit_shard(srq->cq, srq->shard);
	shard_lock(srq->shard);
	err = slots_add_number(srq->shard, &by_number, &srq->by_number);
	shard_unlock(srq->shard);
	return err;
}

static int publish(struct soft_srq *srq)
{
	int err = handle_add(&srq->handle, OBJECT_SRQ, &srq->ibv.handle);

	if (err)
		return err;
	srq->shard = srq->xrcd ? XRC_SHARD : shard_choose(0);
	err = srq->xrcd ? add_xrc_queue(srq) : 0;
	if (err)
		handle_remove(&srq->handle, OBJECT_SRQ);
	else
		add_users(srq, 1);
	return err;
}

static int check_depth(uint32_t max_wr)
{
	return max_wr ? check_limit("max_wr", max_wr, LIMIT_SRQ_WR) : refuse(EINVAL, "max_wr is 0");
}

static int check(const struct ibv_context *context, const struct ibv_srq_init_attr_ex *init,
		 enum ibv_srq_type type)
{
	uint32_t needed = type == IBV_SRQT_XRC ? XRC_PARTS : IBV_SRQ_INIT_ATTR_PD;
	uint32_t unknown = init->comp_mask & ~(XRC_PARTS | IBV_SRQ_INIT_ATTR_TYPE);
	int err;

	if (type > IBV_SRQT_XRC)
		return refuse(EOPNOTSUPP, "srq_type is %u, and the device has only basic and XRC",
			      type);
	if (unknown)
		return refuse_bits("comp_mask", unknown);
	if (needed & ~init->comp_mask)
		return refuse(EINVAL, "comp_mask lacks the bits %#x", needed & ~init->comp_mask);
	err = check_part(context, init, pd) ?: check_depth(init->attr.max_wr);
	if (!err)
		err = check_limit("max_sge", init->attr.max_sge, LIMIT_SRQ_SGE)
			      ?: pd_check(init->pd);
	if (err || type != IBV_SRQT_XRC)
		return err;
	err = check_part(context, init, xrcd) ?: check_part(context, init, cq);
	return err ? err : cq_check(init->cq);
}

struct ibv_srq *soft_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init)
{
	WATCH_CALL(ibv_create_srq, verbs_null);
	enum ibv_srq_type type =
		init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? init->srq_type : IBV_SRQT_BASIC;
	int err = context_check(context) ?: check(context, init, type);
	struct soft_srq *srq =
		err ? verbs_no_object("ibv_create_srq", err) : calloc(1, sizeof(*srq));

	if (!srq)
		return NULL;
	srq->ibv = (struct ibv_srq){ .context = context,
				     .srq_context = init->srq_context,
				     .pd = init->pd };
	list_init(&srq->strict.loans);
	if (type == IBV_SRQT_XRC) {
		srq->xrcd = soft_xrcd(init->xrcd);
		srq->cq = init->cq;
	}
	err = recv_queue_init(&srq->rq, pd_protection(init->pd),
			      queue_depth_for(init->attr.max_wr, LIMIT_SRQ_WR), init->attr.max_sge);
	if (!err)
		err = LOCKED(publish(srq));
	if (err) {
		free_srq(srq);
		return verbs_no_object("ibv_create_srq", err);
	}
	describe(srq, &init->attr);
	lifetime_begin(&srq_type, srq);
	return &srq->ibv;
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct ibv_srq_init_attr_ex extended = { .comp_mask = IBV_SRQ_INIT_ATTR_PD, .pd = pd };
	struct ibv_srq *srq;

	if (!pd || !init)
		return verbs_null(refuse_null(pd) ?: refuse_null(init));
	extended.srq_context = init->srq_context;
	extended.attr = init->attr;
	srq = soft_create_srq_ex(pd->context, &extended);
	init->attr = extended.attr;
	return srq;
}

int soft_get_srq_num(struct ibv_srq *srq, uint32_t *srqn)
{
	if (!soft_srq(srq)->xrcd || !srqn)
		return verbs_errno(refuse_null(srqn)
					   ?: refuse(EOPNOTSUPP, "only an XRC SRQ has a number"));
	*srqn = soft_srq(srq)->by_number.key;
	return 0;
}

static int withdraw(struct soft_srq *srq)
{
	if (srq->users)
		return refuse(EBUSY, "the SRQ is still used by %s",
			      users_of(&srq->ibv, srq->users).text);
	handle_remove(&srq->handle, OBJECT_SRQ);
	async_discard(srq->ibv.context, &srq->async);
	shard_lock(srq->shard);
	table_remove(&by_number, &srq->by_number);
	strict_forget_receives(&srq->strict);
	shard_unlock(srq->shard);
	add_users(srq, -1);
	return 0;
}

EXPORT int ibv_destroy_srq(struct ibv_srq *ibv)
{
	WATCH_CALL(ibv_destroy_srq, verbs_errno);
	int err = srq_check(ibv);
	struct soft_srq *srq;

	if (err || POSTPONED(ibv_destroy_srq, ibv))
		return verbs_errno(err);
	srq = soft_srq(ibv);
	err = LOCKED(withdraw(srq));
	if (err)
		return verbs_errno(err);
	async_await_acks(__func__, &srq->async);
	lifetime_end(&srq_type, srq);
	return 0;
}

EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	WATCH_CALL(ibv_query_srq, verbs_errno);
	int err = refuse_null(attr) ?: srq_check(srq);

	if (err)
		return verbs_errno(err);
	shard_lock(soft_srq(srq)->shard);
	describe(soft_srq(srq), attr);
	shard_unlock(soft_srq(srq)->shard);
	return 0;
}

static int modify(struct recv_queue *rq, struct ibv_srq_attr *attr, int mask)
{
	uint32_t depth = mask & IBV_SRQ_MAX_WR ? attr->max_wr : rq->queue.depth;
	uint32_t limit = mask & IBV_SRQ_LIMIT ? attr->srq_limit : rq->limit;
	int err = check_depth(depth) ?: refuse_above("srq_limit", limit, depth);

	if (!err && mask & IBV_SRQ_MAX_WR)
		err = refuse_above("the number of posted receives", work_queue_count(&rq->queue),
				   depth)
			      ?: work_queue_resize(&rq->queue,
						   queue_depth_for(depth, LIMIT_SRQ_WR));
	if (err)
		return err;
	rq->limit = limit;
	attr->max_wr = rq->queue.depth;
	return 0;
}

EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	WATCH_CALL(ibv_modify_srq, verbs_errno);
	int err = refuse_null(attr) ?: srq_check(srq);

	if (!err && mask & ~(IBV_SRQ_LIMIT | IBV_SRQ_MAX_WR))
		err = refuse(EINVAL, "the mask is %#x, with bits that an SRQ does not have", mask);
	if (err)
		return verbs_errno(err);
	shard_lock(soft_srq(srq)->shard);
	err = modify(&soft_srq(srq)->rq, attr, mask);
	shard_unlock(soft_srq(srq)->shard);
	return verbs_errno(err);
}

static int post_one(struct soft_srq *srq, const struct ibv_recv_wr *wr)
{
	return strict_is_on() ? strict_post_srq_recv(&srq->strict, &srq->rq, &regions, wr)
			      : recv_queue_post(&srq->rq, wr);
}

int soft_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct soft_srq *srq = soft_srq(ibv);
	int err = call_is_reentrant() ? -EDEADLK : lifetime_check(ibv);

	if (!err) {
		shard_lock(srq->shard);
		while (wr && !(err = post_one(srq, wr)))
			wr = wr->next;
		shard_unlock(srq->shard);
	}
	return post_result("ibv_post_srq_recv", err, bad_wr, wr);
}
