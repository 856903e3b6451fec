/* What the two sides have agreed, as attributes for ibv_modify_qp. */
#include <errno.h>

#include "cm/cm.h"

static bool knows_peer(const struct cm_conn *conn)
{
	switch (conn->state) {
	case CM_REQ_RCVD:
	case CM_REP_SENT:
	case CM_MRA_REP_RCVD:
	case CM_REP_RCVD:
	case CM_ESTABLISHED:
		return true;
	default:
		return false;
	}
}

static int for_init(const struct cm_conn *conn, struct ibv_qp_attr *attr)
{
	attr->port_num = 1;
	attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	if (conn->local.responder_resources)
		attr->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
	return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
}

/* The RNR timer stays at code 0, which is 655 ms, as on Linux. */
static int for_rtr(const struct cm_conn *conn, struct ibv_qp_attr *attr)
{
	int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;

	attr->path_mtu = conn->mtu;
	attr->dest_qp_num = conn->remote.qpn;
	if (conn->transport != MAD_RC && !conn->is_xrc_target)
		return mask;
	attr->max_dest_rd_atomic = conn->local.responder_resources;
	return mask | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

static int for_rts(const struct cm_conn *conn, struct ibv_qp_attr *attr)
{
	int mask = IBV_QP_STATE | IBV_QP_SQ_PSN;

	attr->sq_psn = conn->remote.starting_psn;
	if (conn->transport == MAD_UC)
		return mask;
	attr->timeout = conn->ack_timeout;
	if (conn->is_xrc_target)
		return mask | IBV_QP_TIMEOUT;
	attr->retry_cnt = conn->retry_count;
	attr->rnr_retry = conn->remote.rnr_retry_count;
	attr->max_rd_atomic = conn->local.initiator_depth;
	return mask | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
	       IBV_QP_MAX_QP_RD_ATOMIC;
}

int cm_qp_attr(const struct cm_conn *conn, struct ibv_qp_attr *attr, int *mask)
{
	bool awaits_rep = conn->state == CM_REQ_SENT || conn->state == CM_MRA_REQ_RCVD;

	if (attr->qp_state == IBV_QPS_INIT && (awaits_rep || knows_peer(conn)))
		*mask = for_init(conn, attr);
	else if (attr->qp_state == IBV_QPS_RTR && knows_peer(conn))
		*mask = for_rtr(conn, attr);
	else if (attr->qp_state == IBV_QPS_RTS && knows_peer(conn))
		*mask = for_rts(conn, attr);
	else
		return -EINVAL;
	return 0;
}
