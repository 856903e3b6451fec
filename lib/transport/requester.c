/*
 * Recovery is go-back-N. The measured round trip decides when to retransmit, and the QP's timeout
 * and retry count decide when to give up. Time during which the carrier still holds our packets, or
 * their answer, does not count. So a peer that is stopped in a debugger keeps its connections, and
 * so does one that has many other QPs to answer first.
 */
#include "transport/requester.h"

#include <assert.h>

#include "transport/message.h"
#include "transport/migration.h"
#include "transport/request_psns.h"
#include "transport/requests.h"

/* An RNR wait that lasts this long is explained, since it may never end. */
#define LONG_RNR_NS NS_PER_S

enum { RNR_RETRY_FOREVER = 7 };

static void cwnd_has_opened(struct cwnd_share *share)
{
	struct qp *qp = container_of(share, struct qp, requester.share);

	qp->ops->wake(qp);
}

/* Recovering */

static void resume_at_unacked(struct qp *qp)
{
	struct requester *req = &qp->requester;

	req->next_psn = req->unacked_psn;
	req->cursor = qp->sq.head;
	req->rd_atomics = 0;
	requests_update_cwnd(req);
}

static void go_back(struct qp *qp)
{
	round_trip_went_back(&qp->requester.trip);
	resume_at_unacked(qp);
	qp->requester.has_gone_back = true;
	qp->ops->wake(qp);
}

/* One loss makes many responses look wrong. Go back only for the first, until progress. */
static void notice_loss(struct qp *qp)
{
	if (qp->requester.has_gone_back)
		return;
	if (qp->counts_resends && qp->requester.resends++ >= qp->attr.retry_cnt) {
		work_fail_send(qp, because(IBV_WC_RETRY_EXC_ERR,
					   "a packet was lost, and all %u retries are used",
					   qp->attr.retry_cnt));
		return;
	}
	cwnd_lost(&qp->requester.share);
	go_back(qp);
}

static uint64_t give_up_after_ns(const struct qp *qp)
{
	return qp->attr.timeout ? qp_timeout_ns(qp) * (qp->attr.retry_cnt + 1) : TIMER_NEVER;
}

/*
 * An adapter resends once for each timeout. So that one loss does not cost a test seconds, the
 * first resend is early if there is another to spare.
 */
static bool takes_resend(struct qp *qp)
{
	struct requester *req = &qp->requester;

	if (!qp->counts_resends || !qp->attr.timeout)
		return true;
	if (req->resends >= qp->attr.retry_cnt ||
	    (req->silence_ns < (req->resends + 1) * qp_timeout_ns(qp) &&
	     (req->resends || qp->attr.retry_cnt < 2)))
		return false;
	req->resends++;
	return true;
}

/* Handle a timeout. Returns false to give up, which happens only after a retransmission. */
static bool retry_after_timeout(struct qp *qp)
{
	struct requester *req = &qp->requester;

	if (qp->pacer.is_holding && req->next_psn == req->unacked_psn)
		return true;
	round_trip_back_off(&req->trip);
	if (carrier_of(&qp->endpoint, &qp->path)
		    ->is_in_transit(&qp->endpoint, qp->attr.dest_qp_num, req->unacked_psn))
		return true;
	if (!migration_survives_silence(qp, req->silence_ns ? req->silence_ns + req->wait_ns : 0,
					give_up_after_ns(qp)))
		return false;
	if (!req->silence_ns) {
		cwnd_lost(&req->share);
		round_trip_timed_out(&req->trip, qp->timers);
	}
	req->silence_ns += req->wait_ns;
	if (takes_resend(qp))
		go_back(qp);
	return true;
}

static void timer_fired(struct timer *timer)
{
	struct qp *qp = container_of(timer, struct qp, requester.timer);
	struct requester *req = &qp->requester;

	if (req->is_in_rnr_wait) {
		req->is_in_rnr_wait = false;
		qp->ops->wake(qp);
		return;
	}
	if (!work_may_run(qp, qp->sq.head))
		return;
	if (!req->has_progressed && !retry_after_timeout(qp))
		work_fail_send(qp,
			       because(IBV_WC_RETRY_EXC_ERR,
				       "QP %#x has not answered within timeout %u and retry_cnt "
				       "%u; it may be gone, or not in RTR, or expect another PSN",
				       qp->attr.dest_qp_num, qp->attr.timeout, qp->attr.retry_cnt));
	else
		requests_start_timer(qp, requests_resend_wait_ns(qp));
}

/* The delay that an RNR NAK's code asks for: 10 us, 20, 30, 40, 60 and so on. 0 is longest. */
static uint64_t rnr_wait_ns(unsigned code)
{
	unsigned n = code ? code : 32;

	return ((n % 2 && n > 1 ? 15 : 10) * NS_PER_US) << n / 2;
}

COLD static void explain_long_rnr(struct qp *qp)
{
	struct requester *req = &qp->requester;

	if (req->has_explained_rnr || qp->timers->now_ns() - req->rnr_since_ns < LONG_RNR_NS)
		return;
	req->has_explained_rnr = true;
	because((void)0, "QP %#x has no receive posted, and answers RNR; rnr_retry is %u%s",
		qp->attr.dest_qp_num, qp->attr.rnr_retry,
		qp->attr.rnr_retry == RNR_RETRY_FOREVER ? ", which means for ever" : "");
	explain("QP %#x has waited a second to send", qp->domain.qpn);
}

static void start_rnr_wait(struct qp *qp, unsigned code)
{
	struct requester *req = &qp->requester;

	if (req->is_in_rnr_wait)
		return;
	if (qp->attr.rnr_retry != RNR_RETRY_FOREVER && req->rnr_retries++ >= qp->attr.rnr_retry) {
		work_fail_send(qp, because(IBV_WC_RNR_RETRY_EXC_ERR,
					   "QP %#x has no receive posted, and rnr_retry is %u",
					   qp->attr.dest_qp_num, qp->attr.rnr_retry));
		return;
	}
	req->is_in_rnr_wait = true;
	req->rnr_since_ns = req->rnr_since_ns ?: qp->timers->now_ns();
	req->silence_ns = req->resends = 0;
	if (reason_is_wanted())
		explain_long_rnr(qp);
	go_back(qp);
	requests_start_timer(qp, rnr_wait_ns(code));
}

/* Responses */

/* Advance unacked_psn to @psn, which is within the oldest request or at its end. */
static void advance(struct qp *qp, uint64_t psn)
{
	struct requester *req = &qp->requester;
	const struct send_wqe *oldest = work_send_at(qp, qp->sq.head);

	assert(req->unacked_psn < psn && psn <= request_end_psn(qp, oldest));
	round_trip_acked(&req->trip, qp->timers, psn);
	cwnd_acked(&req->share, psn - req->unacked_psn);
	req->unacked_psn = psn;
	if (work_is_rd_atomic(oldest->opcode) && psn == request_part_end_psn(qp, oldest, psn - 1))
		req->rd_atomics--;
	if (psn == request_end_psn(qp, oldest))
		work_complete_send(qp, IBV_WC_SUCCESS);
	/* A late response has acknowledged packets that we were about to retransmit. */
	if (psn > req->next_psn)
		resume_at_unacked(qp);

	if (req->is_in_rnr_wait || req->wait_ns > 2 * req->trip.wait_ns)
		requests_start_timer(qp, requests_resend_wait_ns(qp));
	req->is_in_rnr_wait = req->has_gone_back = req->has_explained_rnr = false;
	req->has_progressed = true;
	req->silence_ns = req->rnr_since_ns = req->rnr_retries = req->resends = 0;
	requests_update_cwnd(req);
	if (req->cursor != qp->sq.tail || qp->attr.sq_draining)
		qp->ops->wake(qp);
}

/*
 * Treat every PSN before @psn as acknowledged. Returns false on reaching an rd_atomic request: an
 * ACK cannot complete that, so its response has been lost.
 */
static bool acknowledge_before(struct qp *qp, uint64_t psn)
{
	while (qp->requester.unacked_psn < psn) {
		const struct send_wqe *oldest = work_send_at(qp, qp->sq.head);

		if (work_is_rd_atomic(oldest->opcode))
			return false;
		advance(qp, MIN(psn, request_end_psn(qp, oldest)));
	}
	return true;
}

static void receive_nak(struct qp *qp, uint8_t syndrome)
{
	if ((syndrome & AETH_KIND_MASK) == AETH_KIND_RNR)
		start_rnr_wait(qp, syndrome & ~AETH_KIND_MASK);
	else if (syndrome == AETH_NAK_SEQUENCE)
		notice_loss(qp);
	else if (syndrome == AETH_NAK_INVALID_REQUEST)
		work_fail_send(qp, because(IBV_WC_REM_INV_REQ_ERR,
					   "QP %#x found the request invalid or too long; that end "
					   "explains why",
					   qp->attr.dest_qp_num));
	else if (syndrome == AETH_NAK_ACCESS)
		work_fail_send(
			qp, because(IBV_WC_REM_ACCESS_ERR,
				    "QP %#x refused the rkey or the range; that end explains why",
				    qp->attr.dest_qp_num));
	else
		work_fail_send(
			qp,
			because(IBV_WC_REM_OP_ERR,
				"QP %#x could not use its receive buffer; that end explains why",
				qp->attr.dest_qp_num));
}

COLD static enum ibv_wc_status bad_response(const struct packet *packet)
{
	return because(IBV_WC_BAD_RESP_ERR,
		       "a response with opcode %#x and %u bytes does not fit the request",
		       packet->opcode, packet->length);
}

static enum ibv_wc_status store_response(struct qp *qp, const struct packet *packet)
{
	struct send_wqe *wqe = work_send_at(qp, qp->sq.head);
	uint32_t offset = request_offset_of(qp, wqe, qp->requester.unacked_psn);
	bool is_read = packet->opcode != OP_ATOMIC_ACK;
	uint32_t length = is_read ? packet->length : sizeof(packet->original);
	enum ibv_wc_status status;
	struct span span;

	if (qp->requester.unacked_psn < request_data_psn(qp, wqe))
		return is_read && length == 1 ? IBV_WC_SUCCESS : bad_response(packet);
	/* The response to either of these is that of an empty READ. */
	if (wqe->opcode == WR_FLUSH || wqe->opcode == WR_ATOMIC_WRITE)
		return packet->opcode == OP_READ_ONLY && !length ? IBV_WC_SUCCESS
								 : bad_response(packet);
	if (!work_is_rd_atomic(wqe->opcode) || is_read != (wqe->opcode == IBV_WR_RDMA_READ) ||
	    length != MIN(request_asked_for(qp, wqe, qp->requester.unacked_psn), qp->segment_size))
		return bad_response(packet);
	status = message_map(qp, wqe, offset, length, &span);
	if (!status &&
	    !span_write(&span, is_read ? packet->payload : (const uint8_t *)&packet->original))
		return same_reason(IBV_WC_LOC_PROT_ERR);
	return status;
}

static void receive_response(struct qp *qp, const struct packet *packet, uint64_t psn)
{
	enum ibv_wc_status status = store_response(qp, packet);

	if (status)
		work_fail_send(qp, same_reason(status));
	else
		advance(qp, psn + 1);
}

bool requester_receive(struct qp *qp, const struct packet *packet)
{
	struct requester *req = &qp->requester;
	int32_t ahead = psn_distance(packet->psn, req->unacked_psn);
	uint64_t psn = req->unacked_psn + ahead;
	bool is_ack =
		packet->opcode == OP_ACK && (packet->syndrome & AETH_KIND_MASK) == AETH_KIND_ACK;

	if (ahead < 0 || psn >= req->highest_psn)
		return false;
	if (!acknowledge_before(qp, psn + is_ack))
		notice_loss(qp);
	else if (packet->opcode != OP_ACK)
		receive_response(qp, packet, psn);
	else if (!is_ack)
		receive_nak(qp, packet->syndrome);
	return true;
}

void requester_add(struct qp *qp, struct send_wqe *wqe)
{
	wqe->first_psn = qp->requester.posted_psn;
	qp->requester.posted_psn = request_end_psn(qp, wqe);
}

void requester_change_path(struct qp *qp)
{
	struct requester *req = &qp->requester;

	cwnd_end_turn(&req->share, CWND_NOTHING);
	cwnd_charge(&req->share, 0);
	req->share.cwnd = qp->cwnd;
	req->resends = 0;
	round_trip_init(&req->trip, qp->cwnd != NULL);
	if (!req->is_in_rnr_wait)
		timer_stop(qp->timers, &req->timer);
	go_back(qp);
}

void requester_start(struct qp *qp, uint64_t psn)
{
	work_stop_sending(qp);
	qp->requester = (struct requester){ .unacked_psn = psn,
					    .next_psn = psn,
					    .highest_psn = psn,
					    .posted_psn = psn,
					    .cursor = qp->sq.head,
					    .share = { .cwnd = qp->cwnd, .wake = cwnd_has_opened },
					    .timer.fire = timer_fired };
	round_trip_init(&qp->requester.trip, qp->cwnd != NULL);
	for (uint32_t index = qp->sq.head; index != qp->sq.tail; index++)
		requester_add(qp, work_send_at(qp, index));
}
