/* Creating a QP's queues, and dispatching packets and sends to the transport of its type. */
#include "transport/qp.h"

#include <assert.h>
#include <stdlib.h>

#include "base/names.h"
#include "transport/datagram.h"
#include "transport/fast_path.h"
#include "transport/migration.h"
#include "transport/requester.h"
#include "transport/requests.h"
#include "transport/responder.h"
#include "transport/responses.h"
#include "transport/unreliable.h"
#include "transport/work.h"

/* Inline data and the scatter-gather list share one area of an entry, sized for the larger. */
static int init_send_queue(struct qp *qp, struct ibv_qp_cap *cap)
{
	uint32_t room =
		MAX(MAX(cap->max_send_sge, 1) * sizeof(struct ibv_sge), cap->max_inline_data);
	int err = work_queue_init(&qp->sq, cap->max_send_wr, sizeof(struct send_wqe) + room);

	cap->max_send_wr = qp->sq.depth;
	cap->max_send_sge = MAX(cap->max_send_sge, 1);
	cap->max_inline_data = room;
	return err;
}

static int init_recv_queue(struct qp *qp, struct ibv_qp_cap *cap)
{
	if (!qp->rq) {
		int err = recv_queue_init(&qp->own_rq, qp->domain.pd, cap->max_recv_wr,
					  cap->max_recv_sge);

		if (err)
			return err;
		qp->rq = &qp->own_rq;
	}
	cap->max_recv_wr = qp->own_rq.queue.depth;
	cap->max_recv_sge = qp->own_rq.max_sge;
	qp->responder.recv =
		malloc(recv_wqe_size(qp->type == IBV_QPT_XRC_RECV ? MAX_SGE : qp->rq->max_sge));
	return qp->responder.recv ? 0 : -ENOMEM;
}

int qp_init(struct qp *qp, struct ibv_qp_cap *cap)
{
	int err;

	assert(cap->max_send_sge <= MAX_SGE && cap->max_recv_sge <= MAX_SGE);
	qp->max_message = qp->max_message ?: MAX_MESSAGE;
	qp->attr.cap = *cap;
	err = init_send_queue(qp, &qp->attr.cap);
	if (!err)
		err = init_recv_queue(qp, &qp->attr.cap);
	if (!err)
		*cap = qp->attr.cap;
	return err;
}

void qp_free(struct qp *qp)
{
	assert(!timer_is_running(&qp->requester.timer));
	free(qp->responder.rd_atomics);
	free(qp->responder.recv);
	work_queue_free(&qp->own_rq.queue);
	work_queue_free(&qp->sq);
}

static bool is_receiving(const struct qp *qp)
{
	return qp->attr.qp_state >= IBV_QPS_RTR && qp->attr.qp_state <= IBV_QPS_SQE;
}

static bool is_sending(const struct qp *qp)
{
	return qp->attr.qp_state == IBV_QPS_RTS || qp->attr.qp_state == IBV_QPS_SQD;
}

/* Packets that were under way when the QP failed are no news, so those go without a word. */
COLD static bool drop_unfit(const struct qp *qp)
{
	if (qp->attr.qp_state == IBV_QPS_ERR)
		return false;
	if (is_receiving(qp))
		return work_drop(qp, "it is not for a QP of type %s", qp_type_name(qp->type));
	return work_drop(qp, "the QP is in %s, and receives from RTR on",
			 qp_state_name(qp->attr.qp_state));
}

COLD static bool receive_cnp(struct qp *qp)
{
	pacer_slow_down(qp);
	cwnd_lost(&qp->requester.share);
	return true;
}

/* Tell the sender of @packet that it met congestion. The CNP itself is not ECN-capable. */
COLD static void send_cnp(struct qp *qp, const struct packet *packet, const struct path *from)
{
	bool is_datagram = qp->type == IBV_QPT_UD;
	struct path to = is_datagram ? *from : qp->path;
	struct packet cnp = { OP_CNP, TRANSPORT_CNP, .pkey = qp->pkey,
			      .dest_qpn = is_datagram ? packet->src_qpn : qp->attr.dest_qp_num };
	struct outgoing out = { &to, &cnp, packet_size(&cnp) };

	if (from->peer != PEER_OTHER_HOST || packet->dest_qpn == QPN_MULTICAST ||
	    !pacer_may_notify(qp))
		return;
	to.traffic_class &= ~ECN_MASK;
	if (is_datagram)
		to.hop_limit = 0;
	if (carrier_of(&qp->endpoint, &to)->reserve(&qp->endpoint, &out))
		return;
	packet_encode(&cnp, out.room.bytes);
	carrier_of(&qp->endpoint, &to)->commit(&qp->endpoint, &out);
}

void qp_note_request(struct qp *qp)
{
	if (qp->attr.qp_state == IBV_QPS_RTR && !qp->responder.has_seen_request)
		qp->ops->raise(qp, IBV_EVENT_COMM_EST);
	qp->responder.has_seen_request = true;
}

HOT NOINLINE static bool receive_any(struct qp *qp, const struct packet *packet,
				     const struct path *from)
{
	if (!is_receiving(qp) || packet->transport != work_transport(qp))
		return is_receiving(qp) && packet->transport == TRANSPORT_CNP ? receive_cnp(qp)
									      : drop_unfit(qp);
	if ((from->traffic_class & ECN_MASK) == ECN_CONGESTION)
		send_cnp(qp, packet, from);
	if (qp->type == IBV_QPT_UD)
		return datagram_receive(qp, packet, from);
	if (qp->attr.path_mig_state != IBV_MIG_MIGRATED && !migration_receive(qp, packet, from))
		return false;
	if (packet_traits(packet) & PACKET_RESPONSE)
		return is_sending(qp) && requester_receive(qp, packet);
	if (qp->type == IBV_QPT_XRC_SEND)
		return false;
	qp_note_request(qp);
	return qp->type == IBV_QPT_UC ? unreliable_receive(qp, packet)
				      : responder_receive(qp, packet);
}

bool qp_receive(struct qp *qp, const struct packet *packet, const struct path *from)
{
	return fast_path_receive(qp, packet) || receive_any(qp, packet, from);
}

static void notice_drained(struct qp *qp)
{
	if (qp->attr.qp_state != IBV_QPS_SQD || work_may_run(qp, qp->sq.head))
		return;
	qp->attr.sq_draining = false;
	if (qp->attr.en_sqd_async_notify)
		qp->ops->raise(qp, IBV_EVENT_SQ_DRAINED);
}

HOT NOINLINE static void transmit_any(struct qp *qp)
{
	if (qp->type == IBV_QPT_UD) {
		datagram_transmit(qp);
	} else if (qp->type == IBV_QPT_UC) {
		unreliable_transmit(qp);
	} else {
		if (is_receiving(qp))
			responses_transmit(qp);
		if (is_sending(qp))
			requests_transmit(qp);
	}
	if (qp->attr.sq_draining)
		notice_drained(qp);
}

void qp_transmit(struct qp *qp)
{
	if (!fast_path_transmit(qp))
		transmit_any(qp);
}

COLD void qp_fail_fatally(struct qp *qp, const char *reason)
{
	if (qp->attr.qp_state == IBV_QPS_ERR)
		return;
	qp->ops->raise(qp, IBV_EVENT_QP_FATAL);
	work_fail(qp, because(IBV_WC_FATAL_ERR, "%s", reason));
}

const char *qp_state_name(enum ibv_qp_state state)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

	return state < ARRAY_SIZE(names) ? names[state] : "an unknown state";
}
