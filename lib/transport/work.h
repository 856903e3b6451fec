/* What all transports share: reading work requests, completing them, and failing. */
#pragma once

#include "transport/qp.h"

static inline struct send_wqe *work_send_at(const struct qp *qp, uint32_t index)
{
	return work_queue_at(&qp->sq, index);
}

/* Whether the response to such a request carries data for the request's local memory. */
static inline bool work_returns_data(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
	       opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

/* Such a request counts against max_rd_atomic. It needs its own response: an ACK is not enough. */
static inline bool work_is_rd_atomic(enum ibv_wr_opcode opcode)
{
	return work_returns_data(opcode) || opcode == WR_FLUSH || opcode == WR_ATOMIC_WRITE;
}

/* A local request binds or invalidates a memory window, and sends no packet. */
static inline bool work_is_local(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_BIND_MW || opcode == IBV_WR_LOCAL_INV;
}

/* Whether the send queue entry at @index may run. In SQD, only one that has begun may. */
static inline bool work_may_run(const struct qp *qp, uint32_t index)
{
	if (index == qp->sq.tail)
		return false;
	return qp->attr.qp_state == IBV_QPS_RTS ||
	       (qp->attr.qp_state == IBV_QPS_SQD &&
		work_send_at(qp, index)->first_psn < qp->requester.highest_psn);
}

static inline enum packet_transport work_transport(const struct qp *qp)
{
	switch (qp->type) {
	case IBV_QPT_RC:
		return TRANSPORT_RC;
	case IBV_QPT_UC:
		return TRANSPORT_UC;
	case IBV_QPT_UD:
		return TRANSPORT_UD;
	default:
		return TRANSPORT_XRC;
	}
}

/* How many packets, and so PSNs, a message takes. */
static inline uint32_t work_packet_count(const struct qp *qp, uint32_t length)
{
	/* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a segment is never empty */
	return length <= qp->segment_size ? 1 : howmany(length, qp->segment_size);
}

/* Map part of a request's local memory, checking the rights that its opcode needs. */
enum ibv_wc_status work_map(const struct qp *qp, struct send_wqe *wqe, uint32_t offset,
			    uint32_t length, struct span *span);

/*
 * Send a packet with @payload, which may be NULL. Returns the error of the carrier's reserve call,
 * -EAGAIN if the pacer holds the packet back, or -EFAULT if a page of the payload is missing.
 */
int work_emit(struct qp *qp, const struct path *to, struct packet *packet,
	      const struct span *payload);

/* Complete the oldest entry of the send queue. */
void work_complete_send(struct qp *qp, enum ibv_wc_status status);

/* Execute and complete the oldest entry of the send queue, which is a local request. */
void work_run_local(struct qp *qp);

/* Take a receive into responder.recv, unless one is held. False if none is posted. */
bool work_take_recv(struct qp *qp);
enum ibv_wc_status work_map_recv(const struct qp *qp, uint32_t offset, uint32_t length,
				 struct span *span);

/* Complete the receive that is held. @last is the packet that ended the message, if one did. */
void work_complete_recv(struct qp *qp, struct ibv_wc *wc, const struct packet *last);

/* Evaluates to false, having explained why the QP drops a packet. */
#define work_drop(qp, ...)                                                                         \
	(because((void)0, __VA_ARGS__), explain("QP %#x drops a packet", (qp)->domain.qpn), false)

/*
 * The three work_fail calls print the latest reason, so write their status as because(STATUS, ...).
 * This one completes the receive that is held with the error @status.
 */
void work_fail_recv(struct qp *qp, enum ibv_wc_status status);

/* Complete all outstanding work requests with IBV_WC_WR_FLUSH_ERR; in SQE, only the sends. */
void work_flush(struct qp *qp);

/* Stop the QP's timers, and release its share of the cwnd. */
void work_stop_sending(struct qp *qp);

/* Enter the error state. */
void work_fail(struct qp *qp, enum ibv_wc_status cause);

/*
 * Complete the oldest entry of the send queue with the error @status. A reliable QP then enters the
 * error state. A UC or UD QP enters SQE, in which it flushes its sends but still receives.
 */
void work_fail_send(struct qp *qp, enum ibv_wc_status status);
