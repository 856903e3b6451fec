#include "transport/requests.h"

#include <assert.h>

#include "base/time_scale.h"
#include "transport/message.h"
#include "transport/request_psns.h"

enum { ACK_INTERVAL_PACKETS = 8, TIMEOUT_UNIT_NS = 4096 };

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
	uint32_t size = is_probing(req)
				? 1
				: MIN(cwnd_burst_packets(&req->share), request_longest_burst(qp));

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

void requests_update_cwnd(struct requester *req)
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

uint64_t requests_resend_wait_ns(const struct qp *qp)
{
	uint64_t timeout_ns = qp_timeout_ns(qp);
	uint64_t wait_ns =
		round_trip_wait(&qp->requester.trip, qp->requester.silence_ns, timeout_ns);

	return qp->counts_resends ? MIN(wait_ns, MAX(timeout_ns / 2, NS_PER_MS)) : wait_ns;
}

void requests_start_timer(struct qp *qp, uint64_t wait_ns)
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

	if (qp->requester.next_psn < request_data_psn(qp, wqe)) {
		packet->opcode = OP_READ_REQUEST;
		packet->address += wqe->length - 1;
		packet->dma_length = 1;
	} else if (wqe->opcode == IBV_WR_RDMA_READ) {
		packet->opcode = OP_READ_REQUEST;
		packet->dma_length = request_asked_for(qp, wqe, qp->requester.next_psn);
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
		 last_psn = MIN(next_burst_psn(qp, wqe, psn), request_end_psn(qp, wqe)) - 1;
	struct span payload;

	if (psn >= last_psn ||
	    work_map(qp, wqe, request_offset_of(qp, wqe, psn), (last_psn - psn) * packet.length,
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
	uint32_t offset = request_offset_of(qp, wqe, req->next_psn);
	bool is_rd_atomic = work_is_rd_atomic(wqe->opcode);
	struct packet packet;
	struct span payload;
	int err;

	assert(wqe->first_psn <= req->next_psn && req->next_psn < request_end_psn(qp, wqe));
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
		  is_rd_atomic ? request_part_end_psn(qp, wqe, req->next_psn) : req->next_psn + 1);
	if (qp->cwnd && (packet.opcode == OP_SEND_MIDDLE || packet.opcode == OP_WRITE_MIDDLE))
		send_more_middles(qp, wqe, packet);
	req->rd_atomics += is_rd_atomic;
	req->cursor += req->next_psn == request_end_psn(qp, wqe);
	requests_update_cwnd(req);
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

void requests_transmit(struct qp *qp)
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
		requests_start_timer(qp, requests_resend_wait_ns(qp));
}
