/* Changing and reading a QP's attributes, and with them its path. */
#include "carrier/shm/shm.h"
#include "runtime/polling.h"
#include "transport/cwnd_table.h"
#include "verbs/calls.h"
#include "verbs/direct_wake.h"
#include "verbs/xrc.h"

void qp_use_gid(struct soft_qp *qp, unsigned index)
{
	gid_table_add_users(&qp->device->nic->gids, qp->gid_index, -1);
	gid_table_add_users(&qp->device->nic->gids, index, 1);
	qp->gid_index = index;
}

/*
 * Copy what the data path needs to know of the port, and of the attributes that index its tables.
 */
static void follow_port(struct soft_qp *qp)
{
	struct qp *core = &qp->core;
	const struct ibv_ah_attr *av = &core->attr.ah_attr;

	core->pkey = adapter.pkeys[core->attr.pkey_index];
	failover_follow_attributes(core);
	if (core->type == IBV_QPT_UD)
		core->segment_size = 128U << port_active_mtu(qp->device);
	qp_use_gid(qp, av->is_global ? av->grh.sgid_index : GID_INDEX_NONE);
	if (!adapter_is_infiniband())
		return;
	core->subnet = qp->device->nic->subnet;
	core->peer_lid = av->dlid;
	core->peer_sl = av->sl;
}

/* @now has the path_mtu and dest_qp_num that the QP will have after this change. */
static int set_av(struct soft_qp *qp, const struct path *path, const struct ibv_qp_attr *now)
{
	struct qp *core = &qp->core;
	struct cwnd *cwnd = NULL;

	if (path->peer == PEER_OTHER_HOST && core->type != IBV_QPT_UC &&
	    !(cwnd = cwnd_get(&qp_shard(qp)->cwnds, &path->remote)))
		return -ENOMEM;
	core->cwnd = cwnd;
	core->path = *path;
	core->path.marks &= MARK_ROCE_V1;
	core->segment_size =
		path->peer == PEER_OTHER_HOST ? 128U << now->path_mtu : SHM_SEGMENT_SIZE;
	/*
	 * The link is opened early, while the process still has descriptors and its peer is awake.
	 */
	if (path->peer != PEER_OTHER_HOST)
		link_to(qp_shard(qp), address_of_qpn(now->dest_qp_num), &(struct link *){ NULL });
	return 0;
}

/* Migrating keeps the packet size and the peer, so both paths must have the same carrier. */
static int set_alternate(struct soft_qp *qp, int mask, const struct path paths[2])
{
	const struct qp *core = &qp->core;
	const struct path *primary = mask & IBV_QP_AV ? &paths[0] : &core->path;
	const struct path *alternate = mask & IBV_QP_ALT_PATH ? &paths[1] : &core->alternate.path;

	if ((mask & IBV_QP_ALT_PATH || core->attr.alt_port_num) && primary->peer != alternate->peer)
		return refuse(
			EINVAL,
			"one of the QP's two paths leads to this host, and the other to another");
	return mask & IBV_QP_ALT_PATH ? failover_set_path(qp, alternate, 0) : 0;
}

/* @paths are the primary and the alternate, where the mask has them. */
static int apply(struct ibv_qp *ibv, const struct ibv_qp_attr *attr, int mask,
		 const struct path paths[2])
{
	struct soft_qp *qp = soft_qp(ibv);
	struct qp *core = &qp->core;
	struct cwnd *old_cwnd = core->cwnd;
	int err = set_alternate(qp, mask, paths);

	if (!err && mask & IBV_QP_AV)
		err = set_av(qp, &paths[0], mask & IBV_QP_DEST_QPN ? attr : &core->attr);
	if (err)
		return err;
	qp_modify(core, attr, mask);
	follow_port(qp);
	if (core->strict)
		strict_after_change(core, port_active_mtu(qp->device));
	xrc_relay_follow(qp);
	direct_wake_hide_qp(qp);
	if (mask & IBV_QP_AV)
		cwnd_put(&qp_shard(qp)->cwnds, old_cwnd);
	if (mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET) {
		core->endpoint.is_cut = false;
		qp_purge_completions(ibv, false);
	}
	ibv->state = core->attr.qp_state;
	return 0;
}

static int resolve(struct soft_qp *qp, const struct ibv_ah_attr *av, struct path *path)
{
	return av->is_global && gid_is_multicast(&av->grh.dgid)
		       ? refuse(EINVAL,
				"dgid is a multicast address, which a connected QP cannot have")
		       : ah_resolve(qp->device, av, path);
}

static int check_pkey(const char *name, unsigned index)
{
	if (index < adapter.pkey_count && !adapter.pkeys[index])
		return refuse(EINVAL, "%s %u is an empty entry", name, index);
	return refuse_above(name, index, adapter.pkey_count - 1);
}

static int check_pkeys(const struct ibv_qp_attr *attr, int mask)
{
	int err = mask & IBV_QP_ALT_PATH ? check_pkey("alt_pkey_index", attr->alt_pkey_index) : 0;

	return !err && mask & IBV_QP_PKEY_INDEX ? check_pkey("pkey_index", attr->pkey_index) : err;
}

static int check_limits(const struct ibv_qp_attr *attr, int mask)
{
	int err = mask & IBV_QP_MAX_QP_RD_ATOMIC
			  ? check_limit("max_rd_atomic", attr->max_rd_atomic, LIMIT_RD_ATOMIC)
			  : 0;

	if (!err && mask & IBV_QP_MAX_DEST_RD_ATOMIC)
		err = check_limit("max_dest_rd_atomic", attr->max_dest_rd_atomic, LIMIT_RD_ATOMIC);
	return err;
}

/*
 * Packets wait in a link while the program is between two polls. An adapter would have received and
 * answered them already, so that is done now, in the QP's old state.
 */
static void catch_up(struct soft_qp *qp, uint32_t peer_qpn)
{
	struct link *link = link_find(qp_shard(qp), address_of_qpn(peer_qpn));

	if (link)
		link_drain(link);
	polling_catch_up(qp_shard(qp));
}

/* Resolving the address vector can take every shard's lock, so it comes before we take one. */
int qp_change(struct ibv_qp *ibv, const struct ibv_qp_attr *attr, int mask)
{
	struct soft_qp *qp = soft_qp(ibv);
	struct path paths[2] = { 0 };
	int err, av_err = 0;

	if (!qp_is_live(qp))
		return refuse(EINVAL, "the QP was created before a fork, or its context is closed");
	host_fill();
	if (mask & IBV_QP_AV)
		av_err = resolve(qp, &attr->ah_attr, &paths[0]);
	if (mask & IBV_QP_ALT_PATH && !av_err)
		av_err = resolve(qp, &attr->alt_ah_attr, &paths[1]);
	if (mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RTR && !av_err)
		av_err = port_expose_for_datagrams(qp);
	shard_lock(qp_shard(qp));
	strict_before_change(&qp->core);
	catch_up(qp, (mask & IBV_QP_DEST_QPN ? attr : &qp->core.attr)->dest_qp_num);
	err = qp_check_modify(&qp->core, attr, mask);
	if (!err)
		err = check_pkeys(attr, mask) ?: check_limits(attr, mask);
	if (!err)
		err = av_err ? av_err : apply(ibv, attr, mask, paths);
	shard_unlock(qp_shard(qp));
	return err;
}

static void enter_error_state(struct ibv_qp *qp)
{
	ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	WATCH_CALL(ibv_modify_qp, verbs_errno);
	int err = refuse_null(attr) ?: qp_check(qp);

	if (err || (mask == IBV_QP_STATE && attr->qp_state == IBV_QPS_ERR &&
		    POSTPONED(enter_error_state, qp)))
		return verbs_errno(err);
	err = mask & IBV_QP_AV ? ah_await_neighbour(soft_qp(qp)->device, &attr->ah_attr) : 0;
	if (err)
		return verbs_errno(err);
	if (soft_qp(qp)->is_stand_in)
		return verbs_errno(xrc_modify(soft_qp(qp), attr, mask));
	return verbs_errno(LOCKED_WITH_RETRIES(qp_change(qp, attr, mask)));
}

static int read_attributes(struct qp_handle *handle, struct ibv_qp_attr *attr)
{
	struct soft_qp *qp = handle->qp;

	if (qp->is_stand_in)
		return xrc_query(qp, attr);
	shard_lock(qp_shard(qp));
	*attr = qp_query(&qp->core);
	handle->ibv.state = attr->qp_state;
	shard_unlock(qp_shard(qp));
	return 0;
}

/* The mask names the least that is to be returned. All attributes are filled in. */
EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
			struct ibv_qp_init_attr *init)
{
	WATCH_CALL(ibv_query_qp, verbs_errno);
	int err = refuse_null(attr) ?: refuse_null(init) ?: qp_check(qp);

	if (!err)
		err = call_is_reentrant() ? -EDEADLK : read_attributes(qp_handle(qp), attr);
	if (err)
		return verbs_errno(err);
	attr->cur_qp_state = attr->qp_state;
	*init = (struct ibv_qp_init_attr){ .qp_context = qp->qp_context,
					   .send_cq = qp->send_cq,
					   .recv_cq = qp->recv_cq,
					   .srq = qp->srq,
					   .cap = attr->cap,
					   .qp_type = qp->qp_type,
					   .sq_sig_all = soft_qp(qp)->core.signals_all };
	return 0;
}

/* Only the last word of each packet is written last, and this asks about all of the bytes. */
EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	return 0;
}
