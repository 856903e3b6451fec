/* Posting lists of work requests. */
#include "device/internal.h"

struct path path_to_qp(const struct path *path, uint32_t qpn)
{
	struct path aimed = *path;

	if (aimed.slot == SLOT_NOWHERE && slot_is_process(slot_of_qpn(qpn)))
		aimed.slot = slot_of_qpn(qpn);
	return aimed;
}

int post_stage(struct soft_qp *qp, uint32_t staged, const struct ibv_send_wr *wr)
{
	struct path to;

	/* struct ibv_send_wr has no members for a flush, so only ibv_wr_flush() can post one. */
	if (wr->opcode == WR_FLUSH)
		return -EINVAL;
	/* A window of type 1 has a call of its own. */
	if (wr->opcode == IBV_WR_BIND_MW && wr->bind_mw.mw && wr->bind_mw.mw->type != IBV_MW_TYPE_2)
		return -EINVAL;
	if (qp->core.type != IBV_QPT_UD)
		return qp_stage_send(&qp->core, staged, wr, NULL);
	if (!wr->wr.ud.ah)
		return -EINVAL;
	to = path_to_qp(&soft_ah(wr->wr.ud.ah)->path, wr->wr.ud.remote_qpn);
	return qp_stage_send(&qp->core, staged, wr, &to);
}

HOT int soft_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	unsigned lane = seat_lock(soft_qp(qp));
	uint32_t staged = 0;
	int err = 0;

	for (; wr && !(err = post_stage(soft_qp(qp), staged, wr)); wr = wr->next)
		staged++;
	if (staged)
		qp_post_staged(&soft_qp(qp)->core, staged);
	engine_unlock_lane(lane);
	if (err && bad_wr)
		*bad_wr = wr;
	return verbs_errno(err);
}

HOT int soft_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	unsigned lane = seat_lock(soft_qp(qp));
	int err = 0;

	while (wr && !(err = qp_post_recv(&soft_qp(qp)->core, wr)))
		wr = wr->next;
	engine_unlock_lane(lane);
	if (err && bad_wr)
		*bad_wr = wr;
	return verbs_errno(err);
}
