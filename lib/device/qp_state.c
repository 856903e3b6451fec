/* Changing and reading a QP's attributes, and with them its path. */
#include "device/congestion.h"
#include "device/internal.h"

/* @now has what the mask leaves out. */
static int aim(struct qp *core, const struct ibv_ah_attr *vector, const struct ibv_qp_attr *now)
{
	struct window *window = NULL;
	struct path path;
	int err = gid_is_multicast(&vector->grh.dgid) ? -EINVAL : ah_resolve(vector, &path);

	if (err)
		return err;
	if (path.slot == SLOT_OTHER_HOST && core->type != IBV_QPT_UC &&
	    !(window = congestion_get(&path.remote)))
		return -ENOMEM;
	core->window = window;
	core->path = path_to_qp(&path, now->dest_qp_num);
	core->segment_size =
		path.slot == SLOT_OTHER_HOST ? 128U << now->path_mtu : FABRIC_LINK_SEGMENT;
	return 0;
}

static int modify(struct ibv_qp *ibv, const struct ibv_qp_attr *attr, int mask)
{
	struct qp *core = &soft_qp(ibv)->core;
	struct window *old_window = core->window;
	/* A QP that came through a fork has lost its number. */
	int err = soft_qp(ibv)->by_number.is_linked ? qp_check_modify(core, attr, mask) : -EINVAL;

	if (!err && mask & IBV_QP_AV)
		err = aim(core, &attr->ah_attr, mask & IBV_QP_DEST_QPN ? attr : &core->attr);
	if (err)
		return err;
	if (core->type == IBV_QPT_UD)
		core->segment_size = 128U << port_active_mtu();
	qp_modify(core, attr, mask);
	if (mask & IBV_QP_AV) {
		congestion_put(old_window);
		seat_reset(soft_qp(ibv));
	}
	/* As on hardware, a QP that starts again does not find its old completions. */
	if (mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET) {
		cq_purge(ibv->send_cq, ibv->qp_num);
		cq_purge(ibv->recv_cq, ibv->qp_num);
	}
	ibv->state = core->attr.qp_state;
	return 0;
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	int err = attr ? qp_check(qp) : -EINVAL;

	return verbs_errno(err ? err : LOCKED(modify(qp, attr, mask)));
}

/* The mask is the least that is wanted, and we give all. */
EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
			struct ibv_qp_init_attr *init)
{
	int err = attr && init ? qp_check(qp) : -EINVAL;

	if (err)
		return verbs_errno(err);
	engine_lock();
	*attr = soft_qp(qp)->core.attr;
	qp->state = attr->cur_qp_state = attr->qp_state;
	engine_unlock();
	*init = (struct ibv_qp_init_attr){ .qp_context = qp->qp_context,
					   .send_cq = qp->send_cq,
					   .recv_cq = qp->recv_cq,
					   .srq = qp->srq,
					   .cap = attr->cap,
					   .qp_type = qp->qp_type,
					   .sq_sig_all = soft_qp(qp)->core.signals_all };
	return 0;
}

/* Only the end of each packet is sure to land last, which is less than this asks. */
EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	return 0;
}
