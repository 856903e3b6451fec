/*
 * The steps of setting up a connection, for every test, probe and benchmark.
 *
 * This header uses only librdmacm's and libibverbs' calls and needs no other file, so a probe still
 * builds alone against the system's libraries. Each step returns whether it has succeeded, and
 * leaves the reporting of a failure to its caller.
 */
#pragma once

#include <errno.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <string.h>

/* Not a measure of speed: only a hang takes this long. */
enum { PATIENCE_MS = 20000 };

static inline bool is_readable(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, timeout_ms) == 1;
}

/* With the CM */

/*
 * Wait for the next event, copy it to @copy, and acknowledge it. Its private data is copied to
 * @data, which is NULL or has room for 256 bytes.
 */
static inline bool setup_take_event(struct rdma_event_channel *channel, struct rdma_cm_event *copy,
				    void *data)
{
	struct rdma_cm_event *event;

	if (rdma_get_cm_event(channel, &event))
		return false;
	*copy = *event;
	if (data && event->param.conn.private_data_len)
		memcpy(data, event->param.conn.private_data, event->param.conn.private_data_len);
	return !rdma_ack_cm_event(event);
}

/* The next event must be for @id, and must report @type without an error. */
static inline bool setup_await(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event event;

	errno = ETIMEDOUT;
	if (!is_readable(id->channel->fd, PATIENCE_MS) ||
	    !setup_take_event(id->channel, &event, NULL))
		return false;
	errno = event.status < 0 ? -event.status : EPROTO;
	return event.id == id && event.event == type && !event.status;
}

static inline bool setup_listen(struct rdma_cm_id *id, struct sockaddr *address, int backlog)
{
	return !rdma_bind_addr(id, address) && !rdma_listen(id, backlog);
}

/* Resolve the address and then the route, and wait for both. */
static inline bool setup_route(struct rdma_cm_id *id, struct sockaddr *address)
{
	return !rdma_resolve_addr(id, NULL, address, PATIENCE_MS) &&
	       setup_await(id, RDMA_CM_EVENT_ADDR_RESOLVED) &&
	       !rdma_resolve_route(id, PATIENCE_MS) &&
	       setup_await(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

/*
 * For a channel with many connections in progress: take the step that follows @event, as the
 * connector or as the acceptor. Events that call for no step are ignored.
 */
static inline bool setup_advance(const struct rdma_cm_event *event,
				 void (*give_qp)(struct rdma_cm_id *id))
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return !rdma_resolve_route(event->id, PATIENCE_MS);
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		give_qp(event->id);
		return !rdma_connect(event->id, NULL);
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		give_qp(event->id);
		return !rdma_accept(event->id, NULL);
	default:
		return true;
	}
}

/* Without the CM */

static inline bool setup_move_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr,
				 enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	errno = ibv_modify_qp(qp, attr, IBV_QP_STATE | mask);
	return !errno;
}

/*
 * Take @qp from RESET to RTS, for a peer on this host. This fills in the port, the address and a
 * missing MTU, and takes the other attributes that the QP's type needs from @attr.
 */
static inline bool setup_start_qp(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
	int to_init = IBV_QP_PKEY_INDEX | IBV_QP_PORT, to_rtr = 0, to_rts = IBV_QP_SQ_PSN;

	if (qp->qp_type == IBV_QPT_UD) {
		to_init |= IBV_QP_QKEY;
	} else {
		to_init |= IBV_QP_ACCESS_FLAGS;
		to_rtr |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	}
	if (qp->qp_type != IBV_QPT_UD && qp->qp_type != IBV_QPT_UC) {
		to_rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		to_rts |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			  IBV_QP_MAX_QP_RD_ATOMIC;
	}
	attr.port_num = attr.ah_attr.port_num = 1;
	attr.ah_attr.is_global = true;
	attr.path_mtu = attr.path_mtu ? attr.path_mtu : IBV_MTU_1024;
	return !ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid) &&
	       setup_move_qp(qp, &attr, IBV_QPS_INIT, to_init) &&
	       setup_move_qp(qp, &attr, IBV_QPS_RTR, to_rtr) &&
	       setup_move_qp(qp, &attr, IBV_QPS_RTS, to_rts);
}
