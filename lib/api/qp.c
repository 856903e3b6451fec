/* The QP, CQs and SRQ of an id. The CM reaches them only through public verbs. */
#include "api/api.h"

/* Create a CQ and its channel for the id, unless the program has given a CQ or @size is 0. */
static int ensure_cq(struct rdma_cm_id *id, uint32_t size, struct ibv_cq **wanted,
		     struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*wanted)
		return *cq && *cq != *wanted
			       ? refuse(EINVAL, "the id already has a CQ, and another is given")
			       : 0;
	if (!*cq && size) {
		*channel = ibv_create_comp_channel(id->verbs);
		*cq = *channel ? ibv_create_cq(id->verbs, (int)size, id, *channel, 0) : NULL;
		if (!*cq)
			return api_last_error();
	}
	*wanted = *cq;
	return 0;
}

/* An id's CQs and channels at the start of a call. */
struct saved_cqs {
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_comp_channel *send_cq_channel, *recv_cq_channel;
};

static struct saved_cqs save_cqs(const struct rdma_cm_id *id)
{
	return (struct saved_cqs){ id->send_cq, id->recv_cq, id->send_cq_channel,
				   id->recv_cq_channel };
}

static void undo_cq(struct ibv_cq **cq, struct ibv_cq *old_cq, struct ibv_comp_channel **channel,
		    struct ibv_comp_channel *old_channel)
{
	if (*cq != old_cq)
		ibv_destroy_cq(*cq);
	if (*channel && *channel != old_channel)
		ibv_destroy_comp_channel(*channel);
	*cq = old_cq;
	*channel = old_channel;
}

/* After a call has failed, destroy what ensure_cq() has created during it. */
static void undo_cqs(struct rdma_cm_id *id, const struct saved_cqs *old)
{
	undo_cq(&id->send_cq, old->send_cq, &id->send_cq_channel, old->send_cq_channel);
	undo_cq(&id->recv_cq, old->recv_cq, &id->recv_cq_channel, old->recv_cq_channel);
}

/*
 * The program may have stored CQs and channels of its own in the id. As in librdmacm, the send CQ
 * is destroyed only together with a receive CQ, which may be the same. Channels follow that rule.
 */
static void destroy_cqs(struct rdma_cm_id *id)
{
	/* An XRC target's QP and SRQ share the receive CQ, so it goes with the last of the two. */
	if (id->qp || (id->srq && id->qp_type == IBV_QPT_XRC_RECV))
		return;
	if (id->recv_cq) {
		if (id->send_cq && id->send_cq != id->recv_cq)
			ibv_destroy_cq(id->send_cq);
		ibv_destroy_cq(id->recv_cq);
		id->send_cq = id->recv_cq = NULL;
	}
	if (id->recv_cq_channel) {
		if (id->send_cq_channel && id->send_cq_channel != id->recv_cq_channel)
			ibv_destroy_comp_channel(id->send_cq_channel);
		ibv_destroy_comp_channel(id->recv_cq_channel);
		id->send_cq_channel = id->recv_cq_channel = NULL;
	}
}

static int modify_qp_to(struct id *id, struct ibv_qp *qp, enum ibv_qp_state state, uint8_t depth)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask, err = backend_qp_attr(id->backend, &attr, &mask);

	if (err)
		return err;
	if (depth != RDMA_MAX_RESP_RES)
		attr.max_dest_rd_atomic = attr.max_rd_atomic = depth;
	return -ibv_modify_qp(qp, &attr, mask);
}

/* Move a new QP to INIT. A UD QP needs nothing from a peer, so move that on to RTS. */
static int start_qp(struct id *id, struct ibv_qp *qp)
{
	int err = modify_qp_to(id, qp, IBV_QPS_INIT, 0);

	if (err || id->rdma.qp_type != IBV_QPT_UD)
		return err;
	err = ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR }, IBV_QP_STATE);
	if (!err)
		err = ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS },
				    IBV_QP_STATE | IBV_QP_SQ_PSN);
	return -err;
}

/* ECE options are the vendor's own, so use the peer's only if the vendor is the same. */
static int set_ece(struct id *id, struct ibv_qp *qp)
{
	struct ibv_ece ece = { .vendor_id = id->local_ece.vendor_id };
	int err;

	if (!ece.vendor_id)
		return 0;
	if (id->remote_ece.vendor_id == ece.vendor_id)
		ece.options = id->remote_ece.options;
	err = ibv_set_ece(qp, &ece);
	return err == EOPNOTSUPP ? 0 : -err;
}

/* Read the ECE options that the QP offers or has agreed on. Most devices have none. */
static int query_ece(struct id *id, struct ibv_qp *qp)
{
	struct ibv_ece ece = { 0 };
	int err = ibv_query_ece(qp, &ece);

	id->local_ece = ece;
	return err == EOPNOTSUPP ? 0 : -err;
}

/*
 * An acceptor knows the peer's ECE options when it creates its QP, so they are applied then. The
 * options of a QP that the program has stored in the id itself are left to the program.
 */
static int start_qp_with_ece(struct id *id, struct ibv_qp *qp)
{
	int err = id->is_pending ? query_ece(id, qp) ?: set_ece(id, qp) : 0;

	return err ?: start_qp(id, qp) ?: query_ece(id, qp);
}

/* Apply INIT again, because the peer's access rights were not known when the QP was created. */
int qp_make_ready(struct id *id, uint8_t responder_resources, uint8_t initiator_depth)
{
	struct ibv_qp *qp;
	int err;

	mutex_lock(&id->qp_lock);
	qp = id->rdma.qp;
	err = qp && !id->is_pending ? set_ece(id, qp) : 0;
	if (qp && !err)
		err = modify_qp_to(id, qp, IBV_QPS_INIT, 0);
	if (qp && !err)
		err = modify_qp_to(id, qp, IBV_QPS_RTR, responder_resources)
			      ?: modify_qp_to(id, qp, IBV_QPS_RTS, initiator_depth);
	id_unlock_qp(id);
	return err;
}

void qp_stop(struct id *id, enum ibv_qp_state state)
{
	mutex_lock(&id->qp_lock);
	if (id->rdma.qp)
		ibv_modify_qp(id->rdma.qp, &(struct ibv_qp_attr){ .qp_state = state },
			      IBV_QP_STATE);
	id_unlock_qp(id);
}

static struct ibv_qp *exchange_qp(struct id *id, struct ibv_qp *qp)
{
	struct ibv_qp *old;

	mutex_lock(&id->qp_lock);
	multicast_detach_qp(id);
	old = id->rdma.qp;
	id->rdma.qp = qp;
	id_unlock_qp(id);
	return old;
}

static int ensure_xrcd(struct rdma_cm_id *id, uint32_t *mask, uint32_t bit, struct ibv_xrcd **xrcd)
{
	if (!(*mask & bit) || !*xrcd)
		*xrcd = device_xrcd(id_of(id)->device);
	*mask |= bit;
	return *xrcd ? 0 : api_last_error();
}

static int ensure_pd(struct rdma_cm_id *id, uint32_t *mask, uint32_t bit, struct ibv_pd **pd)
{
	if (!(*mask & bit) || !*pd)
		*pd = id->pd;
	*mask |= bit;
	return (*pd)->context == id->verbs ? 0
					   : refuse(EINVAL, "the PD's context is not id->verbs");
}

/* Completes @attr with the id's PD, CQs, SRQ and XRC domain. */
static int create_qp(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *qp;
	int err = ensure_pd(id, &attr->comp_mask, IBV_QP_INIT_ATTR_PD, &attr->pd);

	if (!attr->srq)
		attr->srq = id->srq;
	if (!err)
		err = ensure_cq(id, attr->cap.max_send_wr, &attr->send_cq, &id->send_cq,
				&id->send_cq_channel);
	if (!err)
		err = ensure_cq(id, attr->cap.max_recv_wr, &attr->recv_cq, &id->recv_cq,
				&id->recv_cq_channel);
	if (!err && attr->qp_type == IBV_QPT_XRC_RECV)
		err = ensure_xrcd(id, &attr->comp_mask, IBV_QP_INIT_ATTR_XRCD, &attr->xrcd);
	if (err)
		return err;
	qp = ibv_create_qp_ex(id->verbs, attr);
	if (!qp)
		return api_last_error();
	err = start_qp_with_ece(id_of(id), qp);
	if (err) {
		ibv_destroy_qp(qp);
		return err;
	}
	id->pd = attr->pd;
	exchange_qp(id_of(id), qp);
	return 0;
}

EXPORT int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr)
{
	WATCH_CALL(rdma_create_qp, api_result);
	struct ibv_qp_init_attr_ex attr;
	struct saved_cqs old;
	int err = id_check_bound(id) ?: refuse_null(qp_init_attr);

	if (!err && id->qp)
		err = refuse(EINVAL, "the id already has a QP");
	if (err)
		return api_result_of("rdma_create_qp", err);
	attr = *qp_init_attr;
	old = save_cqs(id);
	err = create_qp(id, &attr);
	if (err)
		undo_cqs(id, &old);
	else
		*qp_init_attr = attr;
	return api_result_of("rdma_create_qp", err);
}

/* struct ibv_qp_init_attr_ex begins with the members of struct ibv_qp_init_attr. */
EXPORT int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd,
			  struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex attr;

	if (!qp_init_attr)
		return api_result(refuse_null(qp_init_attr));
	memset(&attr, 0, sizeof(attr));
	memcpy(&attr, qp_init_attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	attr.comp_mask = IBV_QP_INIT_ATTR_PD;
	attr.pd = pd;
	if (rdma_create_qp_ex(id, &attr))
		return -1;
	memcpy(qp_init_attr, &attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	return 0;
}

EXPORT void rdma_destroy_qp(struct rdma_cm_id *id)
{
	struct ibv_qp *qp;

	if (!id || lifetime_check(id) || ID_POSTPONED(rdma_destroy_qp, id))
		return;
	qp = exchange_qp(id_of(id), NULL);
	if (!qp)
		return;
	ibv_destroy_qp(qp);
	/* An acceptor must not offer the ECE options of a QP that it no longer has. */
	if (id_of(id)->is_pending)
		id_of(id)->local_ece = (struct ibv_ece){ 0 };
	destroy_cqs(id);
}

EXPORT int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask)
{
	WATCH_CALL(rdma_init_qp_attr, api_result);
	struct ibv_qp_attr attr;
	int err = id_check(id) ?: refuse_null(qp_attr) ?: refuse_null(qp_attr_mask);

	if (err)
		return api_result(err);
	attr = (struct ibv_qp_attr){ .qp_state = qp_attr->qp_state };
	err = backend_qp_attr(id_of(id)->backend, &attr, qp_attr_mask);
	if (!err)
		*qp_attr = attr;
	return api_result(err);
}

static int ensure_xrcd_and_cq(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	int err = ensure_xrcd(id, &attr->comp_mask, IBV_SRQ_INIT_ATTR_XRCD, &attr->xrcd);

	if (err || (attr->comp_mask & IBV_SRQ_INIT_ATTR_CQ && attr->cq))
		return err;
	attr->comp_mask |= IBV_SRQ_INIT_ATTR_CQ;
	attr->cq = NULL;
	return ensure_cq(id, attr->attr.max_wr, &attr->cq, &id->recv_cq, &id->recv_cq_channel);
}

static int create_srq(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	struct ibv_srq *srq;
	int err = ensure_pd(id, &attr->comp_mask, IBV_SRQ_INIT_ATTR_PD, &attr->pd);

	if (!err && attr->srq_type == IBV_SRQT_XRC)
		err = ensure_xrcd_and_cq(id, attr);
	if (err)
		return err;
	srq = ibv_create_srq_ex(id->verbs, attr);
	if (!srq)
		return api_last_error();
	id->srq = srq;
	return 0;
}

EXPORT int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	WATCH_CALL(rdma_create_srq, api_result);
	int err = id_check_bound(id) ?: refuse_null(attr);
	struct ibv_srq_init_attr_ex copy;
	struct saved_cqs old;

	if (!err && !(attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE))
		err = refuse(EINVAL, "comp_mask lacks IBV_SRQ_INIT_ATTR_TYPE");
	if (err)
		return api_result(err);
	copy = *attr;
	old = save_cqs(id);
	err = create_srq(id, &copy);
	if (err)
		undo_cqs(id, &old);
	else
		*attr = copy;
	return api_result(err);
}

EXPORT int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct ibv_srq_init_attr_ex extended = {
		.comp_mask = IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_TYPE, .pd = pd
	};

	if (!id || !attr)
		return api_result(refuse_null(id) ?: refuse_null(attr));
	extended.srq_type = id->qp_type == IBV_QPT_XRC_RECV ? IBV_SRQT_XRC : IBV_SRQT_BASIC;
	extended.srq_context = attr->srq_context;
	extended.attr = attr->attr;
	if (rdma_create_srq_ex(id, &extended))
		return -1;
	attr->attr = extended.attr;
	return 0;
}

EXPORT void rdma_destroy_srq(struct rdma_cm_id *id)
{
	if (!id || lifetime_check(id) || !id->srq || ID_POSTPONED(rdma_destroy_srq, id) ||
	    ibv_destroy_srq(id->srq))
		return;
	id->srq = NULL;
	destroy_cqs(id);
}
