/* Making and destroying queue pairs. */
#include <stdlib.h>

#include "transport/cwnd_table.h"
#include "transport/work.h"
#include "verbs/calls.h"
#include "verbs/cq_lock.h"
#include "verbs/xrc.h"

enum {
	KNOWN_ATTRIBUTES = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
			   IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
};

/*
 * Copies the members that the mask covers and the type uses. The program's structure may be
 * shorter.
 */
static struct ibv_qp_init_attr_ex relevant_part(const struct ibv_qp_init_attr_ex *given)
{
	struct ibv_qp_init_attr_ex init = { .qp_context = given->qp_context,
					    .qp_type = given->qp_type,
					    .comp_mask = given->comp_mask };

	if (init.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS)
		init.create_flags = given->create_flags;
	if (init.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		init.send_ops_flags = given->send_ops_flags;
	if (init.qp_type == IBV_QPT_XRC_RECV) {
		init.xrcd = init.comp_mask & IBV_QP_INIT_ATTR_XRCD ? given->xrcd : NULL;
		return init;
	}
	init.pd = init.comp_mask & IBV_QP_INIT_ATTR_PD ? given->pd : NULL;
	init.send_cq = given->send_cq;
	init.sq_sig_all = given->sq_sig_all;
	init.cap = given->cap;
	if (init.qp_type != IBV_QPT_XRC_SEND) {
		init.recv_cq = given->recv_cq;
		init.srq = given->srq;
	}
	if (init.qp_type == IBV_QPT_XRC_SEND || init.srq)
		init.cap.max_recv_wr = init.cap.max_recv_sge = 0;
	return init;
}

static int check_parts(const struct ibv_context *context, const struct ibv_qp_init_attr_ex *init)
{
	int err;

	if (init->qp_type == IBV_QPT_XRC_RECV)
		return check_part(context, init, xrcd);
	err = check_part(context, init, pd) ?: pd_check(init->pd);
	if (!err)
		err = check_part(context, init, send_cq) ?: cq_check(init->send_cq);
	if (!err && init->qp_type != IBV_QPT_XRC_SEND)
		err = check_part(context, init, recv_cq) ?: cq_check(init->recv_cq);
	if (!err && init->srq)
		err = check_part(context, init, srq) ?: srq_check(init->srq);
	if (!err && init->srq && soft_srq(init->srq)->xrcd)
		return refuse(EINVAL, "srq is an XRC SRQ, which QPs reach only by its number");
	return err;
}

static int check_cap(const struct ibv_qp_cap *cap)
{
	int err = check_limit("max_send_wr", cap->max_send_wr, LIMIT_WR)
			  ?: check_limit("max_recv_wr", cap->max_recv_wr, LIMIT_WR);

	if (!err)
		err = check_limit("max_send_sge", cap->max_send_sge, LIMIT_SGE)
			      ?: check_limit("max_recv_sge", cap->max_recv_sge, LIMIT_SGE);
	return err ?: check_limit("max_inline_data", cap->max_inline_data, LIMIT_INLINE);
}

static int check(const struct ibv_context *context, const struct ibv_qp_init_attr_ex *init)
{
	enum ibv_qp_type type = init->qp_type;

	if (type < IBV_QPT_RC)
		return refuse(EINVAL, "qp_type is %u, which is no type; IBV_QPT_RC is 2", type);
	if (type > IBV_QPT_UD && type != IBV_QPT_XRC_SEND && type != IBV_QPT_XRC_RECV)
		return refuse(EOPNOTSUPP,
			      "qp_type is %u, and the device has only RC, UC, UD and XRC", type);
	if (init->comp_mask & ~KNOWN_ATTRIBUTES)
		return refuse_bits("comp_mask", init->comp_mask & ~KNOWN_ATTRIBUTES);
	if (init->create_flags & ~IBV_QP_CREATE_BLOCK_SELF_MCAST_LB)
		return refuse_bits("create_flags",
				   init->create_flags & ~IBV_QP_CREATE_BLOCK_SELF_MCAST_LB);
	return check_parts(context, init) ?: check_cap(&init->cap);
}

static void add_users(struct qp_handle *handle, int count)
{
	const struct ibv_qp *qp = &handle->ibv;

	if (qp->pd)
		pd_add_users(qp->pd, OBJECT_QP, count);
	if (qp->send_cq)
		soft_cq(qp->send_cq)->users += count;
	if (qp->recv_cq)
		soft_cq(qp->recv_cq)->users += count;
	if (qp->srq)
		soft_srq(qp->srq)->users += count;
	if (handle->xrcd)
		handle->xrcd->users += count;
}

void qp_add_handle(struct soft_qp *qp, struct qp_handle *handle)
{
	handle->qp = qp;
	handle->ibv.qp_num = qp->core.domain.qpn;
	handle->ibv.qp_type = qp->core.type;
	handle->ibv.state = qp->core.attr.qp_state;
	list_append(&qp->handles, &handle->in_qp);
	add_users(handle, 1);
	qp->references++;
}

/* A QP is in the shard of the receive queue that it may share, or else in its CQ's. */
static struct shard *shard_for(const struct ibv_qp_init_attr_ex *init)
{
	if (init->qp_type == IBV_QPT_XRC_RECV)
		return XRC_SHARD;
	if (init->srq)
		return soft_srq(init->srq)->shard;
	return soft_cq(init->recv_cq ? init->recv_cq : init->send_cq)->shard;
}

static struct soft_qp *new_qp(struct soft_device *device, const struct ibv_qp_init_attr_ex *init)
{
	struct soft_qp *qp = calloc(1, sizeof(*qp));

	if (!qp)
		return NULL;
	qp->device = device;
	qp->gid_index = GID_INDEX_NONE;
	qp->first.ibv = (struct ibv_qp){ .qp_context = init->qp_context,
					 .pd = init->pd,
					 .send_cq = init->send_cq,
					 .recv_cq = init->recv_cq,
					 .srq = init->srq,
					 .qp_type = init->qp_type };
	if (init->xrcd) {
		qp->first.xrcd = soft_xrcd(init->xrcd);
		qp->xrc_domain = qp->first.xrcd->domain;
	}
	qp->blocks_own_multicast = init->create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
	list_init(&qp->handles);
	list_init(&qp->holders);
	qp_attach(qp, shard_for(init));
	qp->core.signals_all = init->sq_sig_all;
	qp->core.max_message = adapter.limits[LIMIT_MESSAGE];
	return qp;
}

static int publish(struct soft_qp *qp)
{
	int err = process_enter_again();

	if (!err)
		err = handle_add(&qp->first.handle, OBJECT_QP, &qp->first.ibv.handle);
	if (err)
		return err;
	cq_admit_shard(qp->first.ibv.send_cq, qp_shard(qp));
	cq_admit_shard(qp->first.ibv.recv_cq, qp_shard(qp));
	shard_lock(qp_shard(qp));
	err = qp_table_add(qp);
	if (err)
		handle_remove(&qp->first.handle, OBJECT_QP);
	else
		qp_add_handle(qp, &qp->first);
	shard_unlock(qp_shard(qp));
	return err;
}

/* The QP has left its table, and its timer has stopped. */
static void free_qp(void *object)
{
	struct soft_qp *qp = object;

	free(qp->core.strict ?: qp->core.resting);
	qp_free(&qp->core);
	builder_free(qp->builder);
	free(qp);
}

static unsigned count_unacked(const void *qp)
{
	return ((const struct soft_qp *)qp)->first.async.unacked;
}

static const struct object_type qp_type = { "QP", free_qp, count_unacked };

/* Updates @cap to the queues' real sizes. */
static int create_queues(struct soft_qp *qp, struct ibv_qp_cap *cap)
{
	int err;

	cap->max_send_wr = queue_depth_for(cap->max_send_wr, LIMIT_WR);
	cap->max_recv_wr = queue_depth_for(cap->max_recv_wr, LIMIT_WR);
	err = qp_init(&qp->core, cap);
	cap->max_inline_data = qp->core.attr.cap.max_inline_data =
		MIN(cap->max_inline_data, adapter.limits[LIMIT_INLINE]);
	return err ?: qp_watch(qp);
}

struct ibv_qp *soft_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	WATCH_CALL(ibv_create_qp, verbs_null);
	struct ibv_qp_init_attr_ex init = relevant_part(attr);
	int err = context_check(context) ?: check(context, &init);
	struct soft_qp *qp = err ? verbs_no_object("ibv_create_qp", err)
				 : new_qp(soft_device(context->device), &init);

	if (!qp)
		return NULL;
	qp->first.ibv.context = context;
	err = create_queues(qp, &init.cap);
	if (!err && init.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		err = builder_create(qp, init.send_ops_flags);
	if (!err)
		err = LOCKED(publish(qp));
	if (err) {
		free_qp(qp);
		return verbs_no_object("ibv_create_qp", err);
	}
	attr->cap = init.cap;
	lifetime_begin(&qp_type, qp);
	return &qp->first.ibv;
}

struct soft_qp *qp_create_hidden(struct xrc_domain *domain)
{
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_XRC_RECV };
	struct soft_qp *qp = new_qp(domain->device, &init);

	if (qp && create_queues(qp, &init.cap)) {
		free_qp(qp);
		return NULL;
	}
	if (qp) {
		qp->xrc_domain = domain;
		qp->references = 1;
	}
	return qp;
}

/* The extended attributes begin with the plain ones. */
EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct ibv_qp_init_attr_ex attr = { .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd };
	struct ibv_qp *qp;

	if (!pd || !init)
		return verbs_null(refuse_null(pd) ?: refuse_null(init));
	memcpy(&attr, init, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	qp = soft_create_qp_ex(pd->context, &attr);
	init->cap = attr.cap;
	return qp;
}

void qp_stop_if_unheld(struct soft_qp *qp)
{
	if (!list_is_empty(&qp->handles) || !list_is_empty(&qp->holders))
		return;
	if (qp->is_stand_in)
		xrc_close(qp);
	work_stop_sending(&qp->core);
	qp_table_remove(qp);
	cwnd_put(&qp_shard(qp)->cwnds, qp->core.cwnd);
	cwnd_put(&qp_shard(qp)->cwnds, qp->core.alternate.cwnd);
	qp->core.cwnd = qp->core.alternate.cwnd = NULL;
}

void qp_put(struct soft_qp *qp)
{
	if (--qp->references == 0)
		lifetime_end(&qp_type, qp);
}

static int withdraw(struct qp_handle *handle)
{
	struct soft_qp *qp = handle->qp;

	if (qp->group_count)
		return refuse(EBUSY, "the QP is still attached to %u multicast group(s)",
			      qp->group_count);
	shard_lock(qp_shard(qp));
	strict_before_change(&qp->core);
	handle_remove(&handle->handle, OBJECT_QP);
	list_remove(&handle->in_qp);
	async_discard(handle->ibv.context, &handle->async);
	add_users(handle, -1);
	qp_stop_if_unheld(qp);
	/* Devices differ here, and programs rely on both ways. docs/behaviour.md has the reason. */
	qp_purge_completions(&handle->ibv, true);
	shard_unlock(qp_shard(qp));
	return 0;
}

int qp_destroy_handle(struct qp_handle *handle)
{
	struct soft_qp *qp = handle->qp;
	int err = LOCKED(withdraw(handle));

	if (err)
		return err;
	async_await_acks("ibv_destroy_qp", &handle->async);
	if (handle != &qp->first)
		free(handle);
	qp_put(qp);
	return 0;
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	WATCH_CALL(ibv_destroy_qp, verbs_errno);
	int err = qp_check(qp);

	if (err || POSTPONED(ibv_destroy_qp, qp))
		return verbs_errno(err);
	return verbs_errno(qp_destroy_handle(qp_handle(qp)));
}
