/*
 * Recovery is go-back-N. The measured round trip decides when to retransmit, and the QP's timeout
 * and retry count decide when to give up. Time during which the carrier still holds our packets, or
 * their answer, does not count. So a peer that is stopped in a debugger keeps its connections, and
 * so does one that has many other QPs to answer first.
 */
#include "transport/requester.h"

#include <assert.h>

#include "base/time_scale.h"
#include "transport/message.h"
#include "transport/migration.h"
#include "transport/work.h"

/* An RNR wait that lasts this long is explained, since it may never end. */
#define LONG_RNR_NS NS_PER_S

enum {
	ACK_INTERVAL_PACKETS = 8,
	/* The most that is sent in one burst. The kernel takes about this much in one datagram. */
	BURST_BYTES = 64 << 10,
	BURST_PACKETS = 64,
	RNR_RETRY_FOREVER = 7,
	TIMEOUT_UNIT_NS = 4096,
};

static uint32_t longest_burst(const struct qp *qp)
{
	return qp->segment_size <= BURST_BYTES / BURST_PACKETS ? BURST_PACKETS
							       : BURST_BYTES / qp->segment_size;
}

/* The cwnd cannot pace a READ's responses, so a long READ is requested one burst at a time. */
static bool is_split_read(const struct qp *qp, const struct send_wqe *wqe)
{
	return qp->cwnd && wqe->opcode == IBV_WR_RDMA_READ &&
	       wqe->length > MIN(BURST_PACKETS * qp->segment_size, BURST_BYTES);
}

/*
 * The PSN of a request's first byte. A READ that is split into parts first uses one PSN to read its
 * last byte, which it discards. If the range is bad, it then fails before any data is stored.
 */
static uint64_t data_psn(const struct qp *qp, const struct send_wqe *wqe)
{
	return wqe->first_psn + is_split_read(qp, wqe);
}

static uint64_t end_psn(const struct qp *qp, const struct send_wqe *wqe)
{
	return data_psn(qp, wqe) +
	       (work_is_local(wqe->opcode) ? 0 : work_packet_count(qp, wqe->length));
}

static uint32_t offset_of(const struct qp *qp, const struct send_wqe *wqe, uint64_t psn)
{
	return psn < data_psn(qp, wqe) ? 0 : (psn - data_psn(qp, wqe)) * qp->segment_size;
}

/*
 * The PSN after the request packet that covers @psn. The parts of a READ have fixed boundaries, so
 * a retransmitted request ends where the original did.
 */
static uint64_t rd_atomic_end_psn(const struct qp *qp, const struct send_wqe *wqe, uint64_t psn)
{
	uint64_t start = data_psn(qp, wqe);

	if (!is_split_read(qp, wqe))
		return end_psn(qp, wqe);
	return MIN(start + roundup(psn + 1 - start, longest_burst(qp)), end_psn(qp, wqe));
}

/* How many bytes that request packet asks for, from @psn on. */
static uint32_t asked_for(const struct qp *qp, const struct send_wqe *wqe, uint64_t psn)
{
	return MIN(offset_of(qp, wqe, rd_atomic_end_psn(qp, wqe, psn)), wqe->length) -
	       offset_of(qp, wqe, psn);
}

/*
 * After a timeout we send one packet at a time until there is an answer, and do not charge it to
 * the cwnd. A QP whose peer has gone therefore does not hold up other QPs that send to that host.
 */
static bool is_probing(const struct requester *req)
{
	return req->silence_ns && req->share.cwnd;
}

/* Whether another packet may be sent, if @pending more are sent first. */
static bool has_room(const struct requester *req, uint32_t pending)
{
	uint64_t in_flight = req->next_psn - req->unacked_psn + pending;

	if (is_probing(req))
		return in_flight == 0;
	return in_flight < REQUESTER_MAX_PSNS_IN_FLIGHT && cwnd_has_room(&req->share, pending);
}

/* The first PSN from @psn on that begins a burst of a SEND or a WRITE. */
static uint64_t next_burst_psn(const struct qp *qp, const struct send_wqe *wqe, uint64_t psn)
{
	const struct requester *req = &qp->requester;
	uint32_t size =
		is_probing(req) ? 1 : MIN(cwnd_burst_packets(&req->share), longest_burst(qp));

	return wqe->first_psn + roundup(psn - wqe->first_psn, size);
}

/* Whether the packet of @wqe with @psn continues a burst. */
static bool is_within_burst(const struct qp *qp, const struct send_wqe *wqe, uint64_t psn)
{
	return qp->cwnd && !work_is_rd_atomic(wqe->opcode) && psn < next_burst_psn(qp, wqe, psn);
}

/* What a turn would be for, if it began with the packet of @wqe that has @psn. */
static enum cwnd_want want_at(const struct qp *qp, const struct send_wqe *wqe, uint64_t psn)
{
	if ((wqe->opcode != IBV_WR_RDMA_WRITE && wqe->opcode != IBV_WR_RDMA_WRITE_WITH_IMM) ||
	    wqe->length <= qp->segment_size || psn > wqe->first_psn + 1)
		return CWND_OTHER;
	return psn == wqe->first_psn ? CWND_WRITE_FIRST : CWND_WRITE_REST;
}

/*
 * Whether the QP ends its turn before the packet with @psn. QPs that send WRITEs keep in step: each
 * sends its WRITE First, and then each sends the rest of its message.
 */
static bool gives_way(const struct qp *qp, const struct send_wqe *wqe, uint64_t psn)
{
	switch (cwnd_next_want(&qp->requester.share)) {
	case CWND_WRITE_FIRST:
		return want_at(qp, wqe, psn) != CWND_OTHER;
	case CWND_WRITE_REST:
		return want_at(qp, wqe, psn) == CWND_WRITE_FIRST;
	default:
		return false;
	}
}

static void update_cwnd(struct requester *req)
{
	assert(req->unacked_psn <= req->next_psn && req->next_psn <= req->highest_psn);
	assert(req->highest_psn <= req->posted_psn);
	cwnd_charge(&req->share, is_probing(req) ? 0 : req->next_psn - req->unacked_psn);
}

uint64_t qp_timeout_ns(const struct qp *qp)
{
	return qp->attr.timeout ? time_scaled((uint64_t)TIMEOUT_UNIT_NS << qp->attr.timeout)
				: TIMER_NEVER;
}

static uint64_t resend_wait_ns(const struct qp *qp)
{
	uint64_t timeout_ns = qp_timeout_ns(qp);
	uint64_t wait_ns =
		round_trip_wait(&qp->requester.trip, qp->requester.silence_ns, timeout_ns);

	return qp->counts_resends ? MIN(wait_ns, MAX(timeout_ns / 2, NS_PER_MS)) : wait_ns;
}

static void start_timer(struct qp *qp, uint64_t wait_ns)
{
	struct requester *req = &qp->requester;

	req->wait_ns = wait_ns;
	req->has_progressed = false;
	/* There is no hurry on a path that has lost nothing, and coarse timers share a wake-up. */
	if (req->is_in_rnr_wait || (req->trip.is_measured && qp->resent))
		timer_start(qp->timers, &req->timer, wait_ns);
	else
		timer_start_coarse(qp->timers, &req->timer, wait_ns);
}

/* Sending */

/*
 * The interval counts from the message's start. A WRITE's first two packets are a UDP datagram of
 * their own, and an ACK for those would double the number of ACKs.
 */
static bool is_time_for_ack(const struct qp *qp, const struct send_wqe *wqe, uint32_t length)
{
	return (qp->requester.next_psn + 1 - wqe->first_psn) % ACK_INTERVAL_PACKETS == 0 ||
	       pacer_runs_out(&qp->pacer, length);
}

/* Build the headers for @next_psn. A retransmitted READ asks only for what is still missing. */
static void describe(const struct qp *qp, const struct send_wqe *wqe, uint32_t offset,
		     struct packet *packet)
{
	*packet = (struct packet){ .dest_qpn = qp->attr.dest_qp_num,
				   .psn = qp->requester.next_psn & PSN_MASK,
				   .ack_request = true,
				   .srqn = wqe->remote.srqn,
				   .address = wqe->remote.address + offset,
				   .rkey = wqe->remote.rkey,
				   .dma_length = wqe->length - offset,
				   .swap_add = wqe->remote.swap_add,
				   .compare = wqe->remote.compare };

	if (qp->requester.next_psn < data_psn(qp, wqe)) {
		packet->opcode = OP_READ_REQUEST;
		packet->address += wqe->length - 1;
		packet->dma_length = 1;
	} else if (wqe->opcode == IBV_WR_RDMA_READ) {
		packet->opcode = OP_READ_REQUEST;
		packet->dma_length = asked_for(qp, wqe, qp->requester.next_psn);
	} else if (wqe->opcode == WR_FLUSH) {
		packet->opcode = OP_FLUSH;
		packet->dma_length = wqe->remote.flush_length;
		packet->placement = wqe->remote.placement;
		packet->selectivity = wqe->remote.selectivity;
	} else if (wqe->opcode == WR_ATOMIC_WRITE) {
		packet->opcode = OP_ATOMIC_WRITE;
		packet->length = wqe->length;
	} else if (work_is_rd_atomic(wqe->opcode)) {
		packet->opcode =
			wqe->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? OP_COMPARE_SWAP : OP_FETCH_ADD;
	} else {
		message_describe(qp, wqe, offset, packet);
		packet->ack_request = offset + packet->length == wqe->length ||
				      is_time_for_ack(qp, wqe, packet->length) ||
				      gives_way(qp, wqe, qp->requester.next_psn + 1) ||
				      (!has_room(&qp->requester, 1) &&
				       !is_within_burst(qp, wqe, qp->requester.next_psn + 1));
	}
}

/* How many READs and atomics are in flight, with the one at the cursor. */
COLD static uint16_t reads_mark(const struct qp *qp)
{
	unsigned count = 1;

	for (uint32_t index = qp->sq.head; index != qp->requester.cursor; index++)
		count += work_is_rd_atomic(work_send_at(qp, index)->opcode);
	return MIN(count << MARK_READS_SHIFT, (unsigned)MARK_READS);
}

/* Whether the request at the cursor may send its next packet, if there is room. */
static bool has_next(const struct qp *qp)
{
	const struct requester *req = &qp->requester;
	const struct send_wqe *wqe = work_send_at(qp, req->cursor);

	if (req->is_in_rnr_wait || !work_may_run(qp, req->cursor))
		return false;
	/* A local request must not run twice, so it waits until all earlier ones complete. */
	if (work_is_local(wqe->opcode))
		return req->cursor == qp->sq.head;
	if (wqe->flags & IBV_SEND_FENCE && req->rd_atomics && req->next_psn == wqe->first_psn)
		return false;
	/* max_rd_atomic 0 counts as 1: an error from the responder is better than a hang. */
	return !work_is_rd_atomic(wqe->opcode) || req->rd_atomics < MAX(qp->attr.max_rd_atomic, 1U);
}

/* @packet has been sent, and has used the PSNs before @end. */
static void note_sent(struct qp *qp, const struct packet *packet, uint64_t end)
{
	struct requester *req = &qp->requester;

	if (packet->ack_request && req->next_psn == req->highest_psn)
		round_trip_sent(&req->trip, qp->timers, req->next_psn);
	qp->resent += req->next_psn < req->highest_psn;
	req->next_psn = end;
	req->highest_psn = MAX(req->highest_psn, end);
}

/*
 * A message's middle packets differ only in PSN and payload, so @packet serves for the next ones.
 * The last of the burst, a burst from several buffers, and any failure are left to send_next().
 */
HOT NOINLINE static void send_more_middles(struct qp *qp, struct send_wqe *wqe,
					   struct packet packet)
{
	uint64_t psn = qp->requester.next_psn,
		 last_psn = MIN(next_burst_psn(qp, wqe, psn), end_psn(qp, wqe)) - 1;
	struct span payload;

	if (psn >= last_psn ||
	    work_map(qp, wqe, offset_of(qp, wqe, psn), (last_psn - psn) * packet.length,
		     &payload) ||
	    payload.count > 1)
		return;
	for (payload.pieces->length = packet.length; psn < last_psn;
	     payload.pieces->start += packet.length) {
		packet.psn = psn & PSN_MASK;
		packet.ack_request = is_time_for_ack(qp, wqe, packet.length);
		if (work_emit(qp, &qp->path, &packet, &payload))
			return;
		note_sent(qp, &packet, ++psn);
	}
}

static bool send_next(struct qp *qp, struct send_wqe *wqe)
{
	struct requester *req = &qp->requester;
	uint32_t offset = offset_of(qp, wqe, req->next_psn);
	bool is_rd_atomic = work_is_rd_atomic(wqe->opcode);
	struct packet packet;
	struct span payload;
	int err;

	assert(wqe->first_psn <= req->next_psn && req->next_psn < end_psn(qp, wqe));
	describe(qp, wqe, offset, &packet);
	if (is_rd_atomic && qp->marks_reads)
		packet.marks = reads_mark(qp);
	/*
	 * As on an adapter, the local key of a READ or an atomic is checked when its answer comes.
	 */
	if (work_returns_data(wqe->opcode))
		err = work_emit(qp, &qp->path, &packet, NULL);
	else if (message_map(qp, wqe, offset, packet.length, &payload))
		err = same_reason(-EFAULT);
	else
		err = work_emit(qp, &qp->path, &packet, &payload);

	/* Completions are in order, so the error is reported once earlier requests complete. */
	if (err == -EFAULT && req->cursor == qp->sq.head)
		work_fail_send(qp, same_reason(IBV_WC_LOC_PROT_ERR));
	if (err)
		return false;

	note_sent(qp, &packet,
		  is_rd_atomic ? rd_atomic_end_psn(qp, wqe, req->next_psn) : req->next_psn + 1);
	if (qp->cwnd && (packet.opcode == OP_SEND_MIDDLE || packet.opcode == OP_WRITE_MIDDLE))
		send_more_middles(qp, wqe, packet);
	req->rd_atomics += is_rd_atomic;
	req->cursor += req->next_psn == end_psn(qp, wqe);
	update_cwnd(req);
	return true;
}

/* A burst is not cut short by the cwnd, because each piece would cost the kernel as much. */
static bool take_step(struct qp *qp, bool is_first)
{
	struct send_wqe *wqe = work_send_at(qp, qp->requester.cursor);

	if (!work_is_local(wqe->opcode))
		return (has_room(&qp->requester, 0) ||
			(!is_first && is_within_burst(qp, wqe, qp->requester.next_psn))) &&
		       send_next(qp, wqe);
	qp->requester.cursor++;
	work_run_local(qp);
	return true;
}

/* Returns true if it has stopped only to give way to the next QP. */
static bool take_steps(struct qp *qp)
{
	const struct requester *req = &qp->requester;

	for (bool is_first = true; has_next(qp); is_first = false) {
		if (!is_first && gives_way(qp, work_send_at(qp, req->cursor), req->next_psn))
			return true;
		if (!take_step(qp, is_first))
			break;
	}
	return false;
}

void requester_transmit(struct qp *qp)
{
	struct requester *req = &qp->requester;
	bool has_turn, has_given_way, wants_cwnd;

	if (!work_queue_count(&qp->sq) && !list_is_linked(&req->share.in_waiters))
		return;
	has_turn = cwnd_has_room(&req->share, 0);
	has_given_way = take_steps(qp);
	if (qp->attr.qp_state == IBV_QPS_ERR)
		return;
	wants_cwnd = has_next(qp) && !is_probing(req) &&
		     (has_given_way || !cwnd_has_room(&req->share, 0));
	/* A QP that is already waiting for the cwnd keeps its place in the queue. */
	if (has_turn || wants_cwnd != list_is_linked(&req->share.in_waiters))
		cwnd_end_turn(&req->share,
			      wants_cwnd ? want_at(qp, work_send_at(qp, req->cursor), req->next_psn)
					 : CWND_NOTHING);

	/* An ACK does not stop the timer, so that most sends do not have to start it. */
	if (wants_cwnd && req->next_psn == req->unacked_psn)
		timer_stop(qp->timers, &req->timer);
	else if (work_may_run(qp, qp->sq.head) && !timer_is_running(&req->timer))
		start_timer(qp, resend_wait_ns(qp));
}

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
	update_cwnd(req);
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
		start_timer(qp, resend_wait_ns(qp));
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
	start_timer(qp, rnr_wait_ns(code));
}

/* Responses */

/* Advance unacked_psn to @psn, which is within the oldest request or at its end. */
static void advance(struct qp *qp, uint64_t psn)
{
	struct requester *req = &qp->requester;
	const struct send_wqe *oldest = work_send_at(qp, qp->sq.head);

	assert(req->unacked_psn < psn && psn <= end_psn(qp, oldest));
	round_trip_acked(&req->trip, qp->timers, psn);
	cwnd_acked(&req->share, psn - req->unacked_psn);
	req->unacked_psn = psn;
	if (work_is_rd_atomic(oldest->opcode) && psn == rd_atomic_end_psn(qp, oldest, psn - 1))
		req->rd_atomics--;
	if (psn == end_psn(qp, oldest))
		work_complete_send(qp, IBV_WC_SUCCESS);
	/* A late response has acknowledged packets that we were about to retransmit. */
	if (psn > req->next_psn)
		resume_at_unacked(qp);

	if (req->is_in_rnr_wait || req->wait_ns > 2 * req->trip.wait_ns)
		start_timer(qp, resend_wait_ns(qp));
	req->is_in_rnr_wait = req->has_gone_back = req->has_explained_rnr = false;
	req->has_progressed = true;
	req->silence_ns = req->rnr_since_ns = req->rnr_retries = req->resends = 0;
	update_cwnd(req);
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
		advance(qp, MIN(psn, end_psn(qp, oldest)));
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
	uint32_t offset = offset_of(qp, wqe, qp->requester.unacked_psn);
	bool is_read = packet->opcode != OP_ATOMIC_ACK;
	uint32_t length = is_read ? packet->length : sizeof(packet->original);
	enum ibv_wc_status status;
	struct span span;

	if (qp->requester.unacked_psn < data_psn(qp, wqe))
		return is_read && length == 1 ? IBV_WC_SUCCESS : bad_response(packet);
	/* The response to either of these is that of an empty READ. */
	if (wqe->opcode == WR_FLUSH || wqe->opcode == WR_ATOMIC_WRITE)
		return packet->opcode == OP_READ_ONLY && !length ? IBV_WC_SUCCESS
								 : bad_response(packet);
	if (!work_is_rd_atomic(wqe->opcode) || is_read != (wqe->opcode == IBV_WR_RDMA_READ) ||
	    length != MIN(asked_for(qp, wqe, qp->requester.unacked_psn), qp->segment_size))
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
	qp->requester.posted_psn = end_psn(qp, wqe);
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
