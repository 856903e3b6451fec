/* Posting lists of work requests. */
#include "base/hint.h"
#include "carrier/shm/shm.h"
#include "transport/fast_path.h"
#include "verbs/calls.h"
#include "verbs/direct_wake.h"
#include "verbs/short_cut.h"

/* ACKs that wait in the link may make room in a full send queue. */
static NOINLINE void take_answers(struct soft_qp *qp)
{
	struct link *link = link_find(qp_shard(qp), address_of_qpn(qp->core.attr.dest_qp_num));

	if (link && work_queue_count(&qp->core.sq))
		link_drain(link);
}

int post_stage(struct soft_qp *qp, uint32_t staged, const struct ibv_send_wr *wr)
{
	/* struct ibv_send_wr has no members for a flush. */
	if (wr->opcode == WR_FLUSH)
		return refuse(EINVAL, "a FLUSH can be posted only with ibv_wr_flush");
	if (wr->opcode == IBV_WR_BIND_MW && wr->bind_mw.mw && wr->bind_mw.mw->type != IBV_MW_TYPE_2)
		return refuse(EINVAL, "a type 1 window can be bound only with ibv_bind_mw");
	if (work_queue_count(&qp->core.sq) + staged == qp->core.sq.depth)
		take_answers(qp);
	if (qp->core.type != IBV_QPT_UD)
		return sq_stage(qp, staged, wr, NULL);
	if (!wr->wr.ud.ah)
		return refuse(EINVAL, "wr.ud.ah is NULL");
	return sq_stage(qp, staged, wr, &soft_ah(wr->wr.ud.ah)->path);
}

/* These two finish a call that holds the lock, with the requests that the short cut has left. */

HOT NOINLINE static int post_sends(struct soft_qp *qp, struct ibv_send_wr *wr,
				   struct ibv_send_wr **bad_wr)
{
	uint32_t staged = 0;
	int err = 0;

	for (; wr && !(err = post_stage(qp, staged, wr)); wr = wr->next)
		staged++;
	if (staged)
		sq_post(qp, staged);
	shard_unlock(qp_shard(qp));
	return post_result("ibv_post_send", err, bad_wr, wr);
}

HOT NOINLINE static int post_receives(struct soft_qp *qp, struct ibv_recv_wr *wr,
				      struct ibv_recv_wr **bad_wr)
{
	int err = 0;

	while (wr && !(err = qp->core.strict ? strict_post_recv(&qp->core, wr)
					     : qp_post_recv(&qp->core, wr)))
		wr = wr->next;
	direct_wake_update(qp, false);
	shard_unlock(qp_shard(qp));
	return post_result("ibv_post_recv", err, bad_wr, wr);
}

HOT int soft_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct soft_qp *qp = soft_qp(ibv);

	if (unlikely(call_is_reentrant()))
		return post_result("ibv_post_send", -EDEADLK, bad_wr, wr);
	shard_lock(qp_shard(qp));
	for (; wr; wr = wr->next)
		if (unlikely(!short_cut_post(qp, wr)))
			return post_sends(qp, wr, bad_wr);
	shard_unlock(qp_shard(qp));
	return 0;
}

HOT int soft_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct soft_qp *qp = soft_qp(ibv);
	int err = call_is_reentrant() ? -EDEADLK : lifetime_check(ibv);

	if (unlikely(err))
		return post_result("ibv_post_recv", err, bad_wr, wr);
	shard_lock(qp_shard(qp));
	while (wr && likely(fast_path_post_recv(&qp->core, wr)))
		wr = wr->next;
	if (unlikely(wr || qp_shard(qp)->board))
		return post_receives(qp, wr, bad_wr);
	lock_release(&qp_shard(qp)->lock);
	return 0;
}
