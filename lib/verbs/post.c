/* Posting lists of work requests. */
#include "verbs/calls.h"
#include "verbs/direct_wake.h"

int post_stage(struct soft_qp *qp, uint32_t staged, const struct ibv_send_wr *wr)
{
	/* struct ibv_send_wr has no members for a flush. */
	if (wr->opcode == WR_FLUSH)
		return refuse(EINVAL, "a FLUSH can be posted only with ibv_wr_flush");
	if (wr->opcode == IBV_WR_BIND_MW && wr->bind_mw.mw && wr->bind_mw.mw->type != IBV_MW_TYPE_2)
		return refuse(EINVAL, "a type 1 window can be bound only with ibv_bind_mw");
	if (work_queue_count(&qp->core.sq) + staged == qp->core.sq.depth)
		qp_take_answers(qp);
	if (qp->core.type != IBV_QPT_UD)
		return sq_stage(qp, staged, wr, NULL);
	if (!wr->wr.ud.ah)
		return refuse(EINVAL, "wr.ud.ah is NULL");
	return sq_stage(qp, staged, wr, &soft_ah(wr->wr.ud.ah)->path);
}

HOT int soft_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct soft_qp *qp = soft_qp(ibv);
	uint32_t staged = 0;
	int err = -EDEADLK;

	if (!call_is_reentrant()) {
		shard_lock(qp_shard(qp));
		for (err = 0; wr && !(err = post_stage(qp, staged, wr)); wr = wr->next)
			staged++;
		if (staged)
			sq_post(qp, staged);
		shard_unlock(qp_shard(qp));
	}
	if (err && bad_wr)
		*bad_wr = wr;
	return verbs_errno(err);
}

HOT int soft_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct soft_qp *qp = soft_qp(ibv);
	int err = call_is_reentrant() ? -EDEADLK : lifetime_check(ibv);

	if (!err) {
		shard_lock(qp_shard(qp));
		while (wr && !(err = qp->core.strict ? strict_post_recv(&qp->core, wr)
						     : qp_post_recv(&qp->core, wr)))
			wr = wr->next;
		direct_wake_update(qp, false);
		shard_unlock(qp_shard(qp));
	}
	if (err && bad_wr)
		*bad_wr = wr;
	return verbs_errno(err);
}
