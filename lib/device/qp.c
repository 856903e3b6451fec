/* The verbs calls on queue pairs. */
#include <stdlib.h>

#include "device/internal.h"
#include "device/qp_glue.h"
#include "device/windows.h"

static int check_init_attr(const struct ibv_pd *pd, const struct ibv_qp_init_attr *init)
{
	const struct ibv_qp_cap *cap = &init->cap;

	if (init->qp_type != IBV_QPT_RC && init->qp_type != IBV_QPT_UD)
		return init->qp_type < IBV_QPT_RC ? -EINVAL : -EOPNOTSUPP;
	if (!init->send_cq || init->send_cq->context != pd->context || !init->recv_cq ||
	    init->recv_cq->context != pd->context ||
	    (init->srq && init->srq->context != pd->context))
		return -EINVAL;
	if (cap->max_send_wr > MAX_QUEUE_DEPTH || cap->max_send_sge > MAX_SGE ||
	    cap->max_inline_data > MAX_INLINE)
		return -EINVAL;
	return !init->srq && (cap->max_recv_wr > MAX_QUEUE_DEPTH || cap->max_recv_sge > MAX_SGE)
		       ? -EINVAL
		       : 0;
}

static void add_users(struct ibv_qp *qp, int count)
{
	pd_add_users(qp->pd, count);
	soft_cq(qp->send_cq)->users += count;
	soft_cq(qp->recv_cq)->users += count;
	if (qp->srq)
		soft_srq(qp->srq)->users += count;
}

static int publish(struct soft_qp *qp)
{
	int err;

	engine_lock();
	err = qp_table_add(qp);
	if (err)
		qp_free(&qp->core);
	else
		add_users(&qp->ibv, 1);
	engine_unlock();
	return err;
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	int err = pd && init ? check_init_attr(pd, init) : -EINVAL;
	struct soft_qp *qp = err ? verbs_null(err) : calloc(1, sizeof(*qp));
	struct ibv_qp_cap cap;

	if (!qp)
		return NULL;
	qp->ibv = (struct ibv_qp){ .context = pd->context,
				   .qp_context = init->qp_context,
				   .pd = pd,
				   .send_cq = init->send_cq,
				   .recv_cq = init->recv_cq,
				   .srq = init->srq,
				   .qp_type = init->qp_type };
	qp_glue_attach(qp);
	qp->core.signals_all = init->sq_sig_all;
	cap = init->cap;
	err = qp_init(&qp->core, &cap);
	if (!err)
		err = publish(qp);
	if (err) {
		free(qp);
		return verbs_null(err);
	}
	init->cap = cap;
	return &qp->ibv;
}

struct ibv_qp *soft_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	uint32_t extras = attr->comp_mask & ~IBV_QP_INIT_ATTR_PD;

	if (extras && (extras != IBV_QP_INIT_ATTR_CREATE_FLAGS || attr->create_flags))
		return verbs_null(-EOPNOTSUPP);
	/* The extended structure begins with the plain one. */
	return ibv_create_qp(attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL,
			     (struct ibv_qp_init_attr *)attr);
}

EXPORT int ibv_destroy_qp(struct ibv_qp *ibv)
{
	struct soft_qp *qp;

	if (!ibv)
		return verbs_errno(-EINVAL);
	qp = soft_qp(ibv);
	engine_lock();
	qp_free(&qp->core);
	qp_table_remove(qp);
	windows_put(qp->core.window);
	async_discard(ibv->context, &qp->async);
	add_users(ibv, -1);
	engine_unlock();

	async_await_acks(__func__, &qp->async);
	free(qp);
	return 0;
}

/* On this host, the QP number says which process a path leads to. */
static struct path path_to_qp(const struct path *path, uint32_t qpn)
{
	struct path aimed = *path;

	if (aimed.slot == SLOT_NOWHERE && slot_is_process(slot_of_qpn(qpn)))
		aimed.slot = slot_of_qpn(qpn);
	return aimed;
}

static int aim(struct qp *core, const struct ibv_qp_attr *attr)
{
	struct window *window = NULL;
	struct path path;
	int err = ah_resolve(&attr->ah_attr, &path);

	if (err)
		return err;
	if (path.slot == SLOT_OTHER_HOST && !(window = windows_get(&path.remote)))
		return -ENOMEM;
	windows_put(core->window);
	core->window = window;
	core->path = path_to_qp(&path, attr->dest_qp_num);
	core->segment_size = window ? 128U << attr->path_mtu : FABRIC_LINK_SEGMENT;
	return 0;
}

static int modify(struct soft_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	struct qp *core = &qp->core;
	/* A QP that came through a fork has lost its number. */
	int err = qp->by_number.is_linked ? qp_check_modify(core, attr, mask) : -EINVAL;

	if (!err && mask & IBV_QP_AV)
		err = aim(core, attr);
	if (err)
		return err;
	if (core->type == IBV_QPT_UD)
		core->segment_size = 128U << port_active_mtu();
	qp_modify(core, attr, mask);
	qp->ibv.state = core->attr.qp_state;
	return 0;
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	int err;

	if (!qp || !attr)
		return verbs_errno(-EINVAL);
	engine_lock();
	err = modify(soft_qp(qp), attr, mask);
	engine_unlock();
	return verbs_errno(err);
}

/* The mask is the least that is wanted, and we give all. */
EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
			struct ibv_qp_init_attr *init)
{
	if (!qp || !attr || !init)
		return verbs_errno(-EINVAL);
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

static int post_one(struct qp *core, const struct ibv_send_wr *wr)
{
	struct path to;

	if (core->type != IBV_QPT_UD)
		return qp_post_send(core, wr, NULL);
	if (!wr->wr.ud.ah)
		return -EINVAL;
	to = path_to_qp(&soft_ah(wr->wr.ud.ah)->path, wr->wr.ud.remote_qpn);
	return qp_post_send(core, wr, &to);
}

int soft_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	int err = 0;

	engine_lock();
	while (wr && !(err = post_one(&soft_qp(qp)->core, wr)))
		wr = wr->next;
	engine_unlock();
	if (err && bad_wr)
		*bad_wr = wr;
	return verbs_errno(err);
}

int soft_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	int err = 0;

	engine_lock();
	while (wr && !(err = qp_post_recv(&soft_qp(qp)->core, wr)))
		wr = wr->next;
	engine_unlock();
	if (err && bad_wr)
		*bad_wr = wr;
	return verbs_errno(err);
}
