/*
 * Recovery is go-back-N. The round trip decides when to resend, and the QP's timeout and retry
 * count when to give up. Time during which the carrier still holds our packets does not count, so
 * a peer that is stopped in a debugger keeps its connections.
 */
#include "transport/requester.h"

#include "transport/message.h"
#include "transport/work.h"

enum {
	MOST_IN_FLIGHT = 4096,
	ACK_INTERVAL_PACKETS = 8,
	/* Responses cannot be held back, so a window admits a long READ in parts. */
	READ_PART_PACKETS = 32,
	RNR_RETRY_FOREVER = 7,
	TIMEOUT_UNIT_NS = 4096,
};

static bool is_in_parts(const struct qp *qp, const struct send_wqe *wqe)
{
	return qp->window && wqe->opcode == IBV_WR_RDMA_READ &&
	       work_packet_count(qp, wqe->length) > READ_PART_PACKETS;
}

/*
 * The PSN of a request's first byte. A READ in parts spends one before that on asking for its last
 * byte, which it discards. So if its range is bad, it fails before any part has landed.
 */
static uint64_t data_psn(const struct qp *qp, const struct send_wqe *wqe)
{
	return wqe->first_psn + is_in_parts(qp, wqe);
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

/* Where the request that covers @psn ends. The parts of a READ never move, so repeats fit them. */
static uint64_t fetch_end_psn(const struct qp *qp, const struct send_wqe *wqe, uint64_t psn)
{
	uint64_t start = data_psn(qp, wqe);

	if (!is_in_parts(qp, wqe))
		return end_psn(qp, wqe);
	return MIN(start + roundup(psn + 1 - start, READ_PART_PACKETS), end_psn(qp, wqe));
}

/*
 * After a timeout we send one packet at a time until there is an answer, and outside the window.
 * So a QP whose peer has gone does not hold up the others that send to that host.
 */
static bool is_probing(const struct requester *req)
{
	return req->silence_ns && req->share.window;
}

/* Whether a packet may follow after @pending more. */
static bool has_room(const struct requester *req, uint32_t pending)
{
	uint64_t in_flight = req->next_psn - req->unacked_psn + pending;

	if (is_probing(req))
		return in_flight == 0;
	return in_flight < MOST_IN_FLIGHT && window_has_room(&req->share, pending);
}

static void update_window(struct requester *req)
{
	window_charge(&req->share, is_probing(req) ? 0 : req->next_psn - req->unacked_psn);
}

static uint64_t timeout_ns(const struct qp *qp)
{
	return qp->attr.timeout ? (uint64_t)TIMEOUT_UNIT_NS << qp->attr.timeout : TIMER_NEVER;
}

static uint64_t resend_wait_ns(const struct qp *qp)
{
	return round_trip_wait(&qp->requester.trip, qp->requester.silence_ns, timeout_ns(qp));
}

static void start_timer(struct qp *qp, uint64_t wait_ns)
{
	struct requester *req = &qp->requester;

	req->wait_ns = wait_ns;
	req->has_progressed = false;
	timer_start(qp->timers, &req->timer, wait_ns);
}

/* Sending */

/* The packet at @next_psn. A READ that is resent asks only for what is still missing. */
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
		uint32_t end = offset_of(qp, wqe, fetch_end_psn(qp, wqe, qp->requester.next_psn));

		packet->opcode = OP_READ_REQUEST;
		packet->dma_length = MIN(end, wqe->length) - offset;
	} else if (wqe->opcode == WR_FLUSH) {
		packet->opcode = OP_FLUSH;
		packet->dma_length = wqe->remote.flush_length;
		packet->placement = wqe->remote.placement;
		packet->selectivity = wqe->remote.selectivity;
	} else if (wqe->opcode == WR_ATOMIC_WRITE) {
		packet->opcode = OP_ATOMIC_WRITE;
		packet->length = wqe->length;
	} else if (work_is_fetch(wqe->opcode)) {
		packet->opcode =
			wqe->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? OP_COMPARE_SWAP : OP_FETCH_ADD;
	} else {
		message_describe(qp, wqe, offset, packet);
		packet->ack_request = offset + packet->length == wqe->length ||
				      packet->psn % ACK_INTERVAL_PACKETS == 0 ||
				      !has_room(&qp->requester, 1);
	}
}

/* Whether a request can go on, given room. */
static bool has_next(const struct qp *qp)
{
	const struct requester *req = &qp->requester;
	const struct send_wqe *wqe = work_send_at(qp, req->cursor);

	if (req->awaits_receiver || !work_may_run(qp, req->cursor))
		return false;
	/* It must run once, so it waits until nothing can make us go back over it. */
	if (work_is_local(wqe->opcode))
		return req->cursor == qp->sq.head;
	if (wqe->flags & IBV_SEND_FENCE && req->fetches && req->next_psn == wqe->first_psn)
		return false;
	/* A depth of 0 counts as 1: an error from the responder is better than a silent hang. */
	return !work_is_fetch(wqe->opcode) || req->fetches < MAX(qp->attr.max_rd_atomic, 1U);
}

static bool send_next(struct qp *qp, struct send_wqe *wqe)
{
	struct requester *req = &qp->requester;
	uint32_t offset = offset_of(qp, wqe, req->next_psn);
	bool is_fetch = work_is_fetch(wqe->opcode);
	struct packet packet;
	struct span payload;
	int err;

	describe(qp, wqe, offset, &packet);
	err = message_map(qp, wqe, offset, packet.length, &payload)
		      ? -EFAULT
		      : work_emit(qp, &qp->path, &packet, &payload);

	/* Completions keep their order, so the error waits for its turn. */
	if (err == -EFAULT && req->cursor == qp->sq.head)
		work_fail_send(qp, IBV_WC_LOC_PROT_ERR);
	if (err)
		return false;

	if (packet.ack_request && req->next_psn == req->highest_psn)
		round_trip_sent(&req->trip, qp->timers, req->next_psn);
	qp->resent += req->next_psn < req->highest_psn;
	req->next_psn = is_fetch ? fetch_end_psn(qp, wqe, req->next_psn) : req->next_psn + 1;
	req->highest_psn = MAX(req->highest_psn, req->next_psn);
	req->fetches += is_fetch;
	req->cursor += req->next_psn == end_psn(qp, wqe);
	update_window(req);
	return true;
}

static bool take_step(struct qp *qp)
{
	struct send_wqe *wqe = work_send_at(qp, qp->requester.cursor);

	if (!work_is_local(wqe->opcode))
		return has_room(&qp->requester, 0) && send_next(qp, wqe);
	qp->requester.cursor++;
	work_run_local(qp);
	return true;
}

void requester_transmit(struct qp *qp)
{
	struct requester *req = &qp->requester;
	bool has_turn, wants_window;

	if (!work_queue_count(&qp->sq) && !list_is_linked(&req->share.in_waiters))
		return;
	has_turn = window_has_room(&req->share, 0);
	while (has_next(qp) && take_step(qp))
		continue;
	if (qp->attr.qp_state == IBV_QPS_ERR)
		return;
	wants_window = has_next(qp) && !is_probing(req) && !window_has_room(&req->share, 0);
	/* A QP that is waiting already keeps its place. */
	if (has_turn || wants_window != list_is_linked(&req->share.in_waiters))
		window_end_turn(&req->share, wants_window);

	/* The timer is left running when its packets are acknowledged, so starting it is rare. */
	if (wants_window && req->next_psn == req->unacked_psn)
		timer_stop(qp->timers, &req->timer);
	else if (work_may_run(qp, qp->sq.head) && !timer_is_running(&req->timer))
		start_timer(qp, resend_wait_ns(qp));
}

static void turn_has_come(struct window_share *share)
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
	req->fetches = 0;
	update_window(req);
}

static void go_back(struct qp *qp)
{
	round_trip_went_back(&qp->requester.trip);
	resume_at_unacked(qp);
	qp->requester.has_gone_back = true;
	qp->ops->wake(qp);
}

/* One loss makes many responses look wrong. Go back for the first; the timer sees to the rest. */
static void notice_loss(struct qp *qp)
{
	if (qp->requester.has_gone_back)
		return;
	window_lost(&qp->requester.share);
	go_back(qp);
}

static uint64_t patience_ns(const struct qp *qp)
{
	return qp->attr.timeout ? timeout_ns(qp) * (qp->attr.retry_cnt + 1) : TIMER_NEVER;
}

/* Returns false when it is time to give up, which is never before one resending. */
static bool bear_silence(struct qp *qp)
{
	struct requester *req = &qp->requester;

	round_trip_back_off(&req->trip);
	if (qp->ops->is_in_transit(qp))
		return true;
	if (req->silence_ns && req->silence_ns + req->wait_ns >= patience_ns(qp))
		return false;
	if (!req->silence_ns)
		window_lost(&req->share);
	req->silence_ns += req->wait_ns;
	go_back(qp);
	return true;
}

static void timer_fired(struct timer *timer)
{
	struct qp *qp = container_of(timer, struct qp, requester.timer);
	struct requester *req = &qp->requester;

	if (req->awaits_receiver) {
		req->awaits_receiver = false;
		qp->ops->wake(qp);
		return;
	}
	if (!work_may_run(qp, qp->sq.head))
		return;
	if (!req->has_progressed && !bear_silence(qp))
		work_fail_send(qp, IBV_WC_RETRY_EXC_ERR);
	else
		start_timer(qp, resend_wait_ns(qp));
}

/* What an RNR NAK asks for: 10 us, 20, 30, 40, 60, 80, 120 and so on, with 0 the longest. */
static uint64_t rnr_wait_ns(unsigned code)
{
	unsigned n = code ? code : 32;

	return ((n % 2 && n > 1 ? 15 : 10) * NS_PER_US) << n / 2;
}

static void wait_for_receiver(struct qp *qp, unsigned code)
{
	struct requester *req = &qp->requester;

	if (req->awaits_receiver)
		return;
	if (qp->attr.rnr_retry != RNR_RETRY_FOREVER && req->rnr_retries++ >= qp->attr.rnr_retry) {
		work_fail_send(qp, IBV_WC_RNR_RETRY_EXC_ERR);
		return;
	}
	req->awaits_receiver = true;
	req->silence_ns = 0;
	go_back(qp);
	start_timer(qp, rnr_wait_ns(code));
}

/* Responses */

/* Move the window up to @psn, which is within the oldest request or just past it. */
static void advance(struct qp *qp, uint64_t psn)
{
	struct requester *req = &qp->requester;
	const struct send_wqe *oldest = work_send_at(qp, qp->sq.head);

	round_trip_acked(&req->trip, qp->timers, psn);
	window_acked(&req->share, psn - req->unacked_psn);
	req->unacked_psn = psn;
	if (work_is_fetch(oldest->opcode) && psn == fetch_end_psn(qp, oldest, psn - 1))
		req->fetches--;
	if (psn == end_psn(qp, oldest))
		work_complete_send(qp, IBV_WC_SUCCESS);
	/* A late response has overtaken the resending. */
	if (psn > req->next_psn)
		resume_at_unacked(qp);

	if (req->awaits_receiver || req->wait_ns > 2 * req->trip.wait_ns)
		start_timer(qp, resend_wait_ns(qp));
	req->awaits_receiver = req->has_gone_back = false;
	req->has_progressed = true;
	req->silence_ns = req->rnr_retries = 0;
	update_window(req);
	if (req->cursor != qp->sq.tail || qp->attr.sq_draining)
		qp->ops->wake(qp);
}

/* Acknowledge all before @psn. False if a fetch is in the way, whose response must be lost. */
static bool acknowledge_before(struct qp *qp, uint64_t psn)
{
	while (qp->requester.unacked_psn < psn) {
		const struct send_wqe *oldest = work_send_at(qp, qp->sq.head);

		if (work_is_fetch(oldest->opcode))
			return false;
		advance(qp, MIN(psn, end_psn(qp, oldest)));
	}
	return true;
}

static void receive_nak(struct qp *qp, uint8_t syndrome)
{
	if ((syndrome & AETH_KIND_MASK) == AETH_KIND_RNR)
		wait_for_receiver(qp, syndrome & ~AETH_KIND_MASK);
	else if (syndrome == AETH_NAK_SEQUENCE)
		notice_loss(qp);
	else if (syndrome == AETH_NAK_INVALID_REQUEST)
		work_fail_send(qp, IBV_WC_REM_INV_REQ_ERR);
	else if (syndrome == AETH_NAK_ACCESS)
		work_fail_send(qp, IBV_WC_REM_ACCESS_ERR);
	else
		work_fail_send(qp, IBV_WC_REM_OP_ERR);
}

static enum ibv_wc_status store_fetched(struct qp *qp, const struct packet *packet)
{
	struct send_wqe *wqe = work_send_at(qp, qp->sq.head);
	uint32_t offset = offset_of(qp, wqe, qp->requester.unacked_psn);
	bool is_read = packet->opcode != OP_ATOMIC_ACK;
	uint32_t length = is_read ? packet->length : sizeof(packet->original);
	enum ibv_wc_status status;
	struct span span;

	if (qp->requester.unacked_psn < data_psn(qp, wqe))
		return is_read && length == 1 ? IBV_WC_SUCCESS : IBV_WC_BAD_RESP_ERR;
	/* The response to either of these is that of an empty READ. */
	if (wqe->opcode == WR_FLUSH || wqe->opcode == WR_ATOMIC_WRITE)
		return packet->opcode == OP_READ_ONLY && !length ? IBV_WC_SUCCESS
								 : IBV_WC_BAD_RESP_ERR;
	if (!work_is_fetch(wqe->opcode) || is_read != (wqe->opcode == IBV_WR_RDMA_READ) ||
	    length != MIN(wqe->length - offset, qp->segment_size))
		return IBV_WC_BAD_RESP_ERR;
	status = work_map(qp, wqe, offset, length, &span);
	if (!status &&
	    !span_write(&span, is_read ? packet->payload : (const uint8_t *)&packet->original))
		return IBV_WC_LOC_PROT_ERR;
	return status;
}

bool requester_receive(struct qp *qp, const struct packet *packet)
{
	struct requester *req = &qp->requester;
	int32_t ahead = psn_distance(packet->psn, req->unacked_psn);
	uint64_t psn = req->unacked_psn + ahead;
	bool is_ack =
		packet->opcode == OP_ACK && (packet->syndrome & AETH_KIND_MASK) == AETH_KIND_ACK;
	enum ibv_wc_status status;

	if (ahead < 0 || psn >= req->highest_psn)
		return false;
	if (!acknowledge_before(qp, psn + is_ack)) {
		notice_loss(qp);
	} else if (packet->opcode != OP_ACK) {
		status = store_fetched(qp, packet);
		if (status)
			work_fail_send(qp, status);
		else
			advance(qp, psn + 1);
	} else if (!is_ack) {
		receive_nak(qp, packet->syndrome);
	}
	return true;
}

void requester_add(struct qp *qp, struct send_wqe *wqe)
{
	wqe->first_psn = qp->requester.posted_psn;
	qp->requester.posted_psn = end_psn(qp, wqe);
}

void requester_start(struct qp *qp, uint64_t psn)
{
	work_stop_sending(qp);
	qp->requester =
		(struct requester){ .unacked_psn = psn,
				    .next_psn = psn,
				    .highest_psn = psn,
				    .posted_psn = psn,
				    .cursor = qp->sq.head,
				    .share = { .window = qp->window, .wake = turn_has_come },
				    .timer.fire = timer_fired };
	round_trip_init(&qp->requester.trip, qp->window != NULL);
	for (uint32_t index = qp->sq.head; index != qp->sq.tail; index++)
		requester_add(qp, work_send_at(qp, index));
}
