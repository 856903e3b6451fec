/*
 * A send queue that is as unforgiving as an adapter's.
 *
 * An adapter reads a request's buffer some time after ibv_post_send() returns. So we leave requests
 * staged until their thread has waited for a completion, or a timer fires, and then compare each
 * buffer with its checksum from when it was posted. A later comparison would blame programs that
 * learn from the peer's reply that their buffer has been read.
 * --chaos holds them for longer, whatever the thread does meanwhile.
 */
#include <inttypes.h>
#include <libdeflate.h>

#include "base/failures.h"
#include "base/names.h"
#include "strict/chaos.h"
#include "strict/lifetime.h"
#include "strict/loans.h"
#include "strict/pins.h"
#include "strict/refusal.h"
#include "strict/watched.h"
#include "transport/work.h"

#define HOLD_NS NS_PER_MS
enum { HOLD_EMPTY_POLLS = 4 };

/* Snapshots */

static struct buffer_snapshot *snapshot_at(const struct qp *qp, uint32_t index)
{
	return &qp->strict->snapshots[index & qp->sq.mask];
}

/* Reading as a peer would keeps race checkers and memcheck from taking this for the program's. */
static uint32_t add_to_checksum(uint32_t crc, struct piece rest)
{
	uint8_t bytes[1024];

	for (struct piece part = rest; rest.length; rest.length -= part.length) {
		part.length = MIN(rest.length, sizeof(bytes));
		if (piece_access(part, (struct access){ ACCESS_READ, true, bytes }))
			crc = libdeflate_crc32(crc, bytes, part.length);
		part.start += part.length;
	}
	return crc;
}

static uint32_t checksum(const struct span *span)
{
	uint32_t crc = 0;

	for (unsigned i = 0; i < span->count; i++)
		crc = add_to_checksum(crc, span->pieces[i]);
	return crc;
}

static bool uses_buffer(const struct send_wqe *wqe)
{
	return wqe->length && !(wqe->flags & IBV_SEND_INLINE);
}

static bool is_on_demand(const struct qp *qp, const struct send_wqe *wqe)
{
	for (uint32_t i = 0; i < wqe->sge_count; i++) {
		const struct region *region = memory_at_index(&qp->domain, wqe->sges[i].lkey);

		if (region && region->access & IBV_ACCESS_ON_DEMAND)
			return true;
	}
	return false;
}

/* A buffer that is bad already gets no snapshot: its request will complete with an error. */
static void take_snapshot(struct qp *qp, uint32_t index)
{
	struct send_wqe *wqe = work_send_at(qp, index);
	struct buffer_snapshot *snapshot = snapshot_at(qp, index);
	struct span span;

	snapshot->is_taken = uses_buffer(wqe) && !is_on_demand(qp, wqe) &&
			     !work_map(qp, wqe, 0, wqe->length, &span);
	if (!snapshot->is_taken)
		return;
	snapshot->write_count = strict_write_count();
	snapshot->checksum = work_returns_data(wqe->opcode) ? 0 : checksum(&span);
	backtrace_take(&snapshot->posted);
}

/* Returns what has happened to the buffer since its snapshot, or NULL. */
static const char *find_misuse(struct qp *qp, struct send_wqe *wqe,
			       const struct buffer_snapshot *snapshot)
{
	struct span span;

	if (work_map(qp, wqe, 0, wqe->length, &span))
		return "freed or deregistered";
	if (work_returns_data(wqe->opcode) || checksum(&span) == snapshot->checksum ||
	    strict_has_written(&span, snapshot->write_count))
		return NULL;
	return "changed";
}

static void compare_snapshot(struct qp *qp, uint32_t index)
{
	struct send_wqe *wqe = work_send_at(qp, index);
	const struct buffer_snapshot *snapshot = snapshot_at(qp, index);
	const char *misuse = snapshot->is_taken ? find_misuse(qp, wqe, snapshot) : NULL;

	if (!misuse)
		return;
	strict_report(STRICT_BUFFER_REUSE, WITNESSES({ "posted at", &snapshot->posted }),
		      "the %u bytes at %#" PRIx64
		      " were %s before the device had %s them, for the %s with wr_id %#" PRIx64
		      " on QP %#x",
		      wqe->length, (uint64_t)wqe->sges[0].addr, misuse,
		      work_returns_data(wqe->opcode) ? "written" : "read",
		      wr_opcode_name(wqe->opcode), wqe->wr_id, qp->domain.qpn);
}

/* The buffers of READs and atomics */

void sends_return_buffers(struct qp *qp)
{
	list_for_each_entry(struct loan, loan, &qp->strict->sends.loans, in_queue)
		loan_return(loan);
}

/* End the loans of the requests before the one at @end. */
static void end_loans(struct qp *qp, uint32_t end)
{
	list_for_each_entry(struct loan, loan, &qp->strict->sends.loans, in_queue) {
		if ((int32_t)(end - loan->send_index) <= 0)
			return;
		list_remove(&loan->in_queue);
		loan_end(loan);
	}
}

/* The peer's answer to a fenced request tells the program that the earlier READs are done. */
static void lend_buffers(struct qp *qp, uint32_t index)
{
	const struct send_wqe *wqe = work_send_at(qp, index);
	struct loan *loan;

	end_loans(qp, wqe->flags & IBV_SEND_FENCE ? index : index - qp->sq.depth);
	if (!work_returns_data(wqe->opcode) || !strict_has(STRICT_POSTED_BUFFER))
		return;
	loan = loan_begin(&qp->domain, wqe->sges, wqe->sge_count, wr_opcode_name(wqe->opcode),
			  wqe->wr_id);
	if (!loan) {
		log_warn("out of memory; --strict will not check the buffer of a READ or atomic");
		return;
	}
	loan->send_index = index;
	list_append(&qp->strict->sends.loans, &loan->in_queue);
}

/* Holding and releasing */

static void start_holding(struct qp *qp, uint64_t duration_ns)
{
	struct strict_sends *sends = &qp->strict->sends;

	sends->empty_polls = 0;
	if (!list_is_linked(&sends->in_held))
		list_append(&qp->endpoint.shard->held_sends, &sends->in_held);
	timer_start(qp->timers, &sends->timer, duration_ns);
}

static void stop_holding(struct qp *qp)
{
	qp->strict->sends.is_late = false;
	list_remove(&qp->strict->sends.in_held);
	timer_stop(qp->timers, &qp->strict->sends.timer);
}

static void post_held(struct qp *qp, uint32_t count)
{
	/* A QP that has failed meanwhile will not touch the buffers. */
	for (uint32_t i = 0;
	     i < count && strict_has(STRICT_BUFFER_REUSE) && qp->attr.qp_state == IBV_QPS_RTS; i++)
		compare_snapshot(qp, qp->sq.tail + i);
	qp->strict->sends.held -= count;
	if (count)
		qp_post_staged(qp, count);
}

/* An error that the peer would have found ends its QP too. So it gets a packet that it refuses. */
static void fail_peer(struct qp *qp, enum ibv_wc_status status)
{
	struct packet bad = { .opcode = OP_SEND_MIDDLE,
			      .dest_qpn = qp->attr.dest_qp_num,
			      .psn = qp->requester.next_psn & PSN_MASK };

	if (status == IBV_WC_REM_ACCESS_ERR) {
		bad.opcode = work_returns_data(work_send_at(qp, qp->sq.head)->opcode)
				     ? OP_READ_REQUEST
				     : OP_WRITE_ONLY;
		bad.dma_length = 1;
	}
	if (qp->type != IBV_QPT_UD && qp->type != IBV_QPT_UC &&
	    (status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR ||
	     status == IBV_WC_REM_OP_ERR))
		work_emit(qp, &qp->path, &bad, NULL);
}

/* Completions are in order, so this returns false until the earlier requests have completed. */
static bool carry_out_failure(struct qp *qp)
{
	struct strict_sends *sends = &qp->strict->sends;
	enum ibv_wc_status status = sends->failure;

	post_held(qp, sends->failing_index - qp->sq.tail);
	if (work_queue_count(&qp->sq))
		return false;
	sends->failure = IBV_WC_SUCCESS;
	post_held(qp, 1);
	if (work_queue_count(&qp->sq)) {
		fail_peer(qp, status);
		work_fail_send(qp, because(status, "--fault has asked for that"));
	}
	return true;
}

void sends_release(struct qp *qp)
{
	stop_holding(qp);
	if (qp->strict->sends.failure && !carry_out_failure(qp))
		start_holding(qp, HOLD_NS);
	else
		post_held(qp, qp->strict->sends.held);
}

static void hold_has_ended(struct timer *timer)
{
	sends_release(container_of(timer, struct strict_qp, sends.timer)->qp);
}

void sends_init(struct strict_sends *sends)
{
	sends->timer.fire = hold_has_ended;
	list_init(&sends->loans);
}

void sends_forget(struct qp *qp)
{
	struct strict_sends *sends = &qp->strict->sends;

	stop_holding(qp);
	for (struct list *node; (node = list_pop(&sends->loans));)
		loan_end(container_of(node, struct loan, in_queue));
	sends->held = 0;
	sends->failure = IBV_WC_SUCCESS;
	sends->first_busy = qp->sq.tail;
}

/* Posting */

int strict_stage_send(struct qp *qp, uint32_t staged, const struct ibv_send_wr *wr,
		      const struct path *to)
{
	const struct strict_sends *sends = &qp->strict->sends;
	const struct work_queue *sq = &qp->sq;
	int err = to ? lifetime_check(wr->wr.ud.ah) : 0;

	if (!err && wr->opcode == IBV_WR_BIND_MW)
		err = lifetime_check(wr->bind_mw.mw) ?: lifetime_check(wr->bind_mw.bind_info.mr);
	if (err)
		return err;
	staged += sends->held;
	if (strict_has(STRICT_QUEUE_SIZE) && qp->attr.qp_state >= IBV_QPS_RTS &&
	    sq->tail + staged - sends->first_busy >= sq->depth)
		return strict_refuse(
			STRICT_QUEUE_SIZE, ENOMEM,
			"all %u slots of QP %#x's send queue are in use; a slot is free "
			"only once its completion, or a later one, has been polled",
			sq->depth, qp->domain.qpn);
	if (wr->send_flags & IBV_SEND_INLINE && wr->sg_list && !work_returns_data(wr->opcode) &&
	    !work_is_local(wr->opcode))
		for (int i = 0; i < MIN(wr->num_sge, (int)MAX_SGE); i++)
			loans_return_inline_source(wr->sg_list[i].addr, wr->sg_list[i].length);
	return qp_stage_send(qp, staged, wr, to);
}

/* Returns whether the request has a snapshot, and so is to be held. */
static bool note_posted(struct qp *qp, uint32_t index)
{
	struct strict_sends *sends = &qp->strict->sends;
	enum ibv_wc_status failure = failures_take(FAILURE_SEND);

	if (failure && !sends->failure) {
		sends->failure = failure;
		sends->failing_index = index;
	}
	lend_buffers(qp, index);
	if (!strict_has(STRICT_BUFFER_REUSE))
		return false;
	take_snapshot(qp, index);
	return snapshot_at(qp, index)->is_taken;
}

void strict_post_staged(struct qp *qp, uint32_t count)
{
	struct strict_sends *sends = &qp->strict->sends;
	bool holds = sends->held;
	uint64_t late_ns;

	for (; count; count--)
		holds |= note_posted(qp, qp->sq.tail + sends->held++);
	if (sends->is_late && qp->attr.qp_state == IBV_QPS_RTS)
		return;
	late_ns = chaos_choose_here(CHAOS_LATE_SEND,
				    chaos_place() * WATCHED_DISTINCT_QPS +
					    qp->strict->serial % WATCHED_DISTINCT_QPS);
	sends->poster = pthread_self();
	sends->is_late = late_ns;
	if ((!holds && !late_ns) || qp->attr.qp_state != IBV_QPS_RTS)
		sends_release(qp);
	else if (late_ns || !list_is_linked(&sends->in_held))
		start_holding(qp, late_ns ?: HOLD_NS);
	watched_end_step(qp);
}

/* Polling */

/* A completion frees its request's slot and all earlier ones. */
void sends_note_polled(struct qp *qp, uint32_t ticket)
{
	struct strict_sends *sends = &qp->strict->sends;
	uint32_t freed = (ticket + 1 - sends->first_busy) & ~TICKET_FOR_SEND;

	/* Otherwise the completion is that of an earlier QP with the same number. */
	if (freed <= qp->sq.head - sends->first_busy)
		sends->first_busy += freed;
	end_loans(qp, sends->first_busy);
}

/* Another thread's polls say nothing about whether the poster has finished with its buffer. */
void sends_note_empty_poll(const struct shard *shard)
{
	list_for_each_entry(struct strict_qp, watched, &shard->held_sends, sends.in_held) {
		struct strict_sends *sends = &watched->sends;

		if (!sends->is_late && pthread_equal(sends->poster, pthread_self()) &&
		    ++sends->empty_polls >= HOLD_EMPTY_POLLS)
			sends_release(watched->qp);
	}
}

/* An adapter would have sent these while the process was exiting, unless it was being slow. */
__attribute__((destructor(102))) static void release_at_exit(void)
{
	if (!strict_is_on() || fork_was_unseen() || call_is_reentrant() || shards_are_stuck())
		return;
	for_each_data_shard(shard) {
		shard_lock(shard);
		list_for_each_entry(struct strict_qp, watched, &shard->held_sends, sends.in_held) {
			if (!watched->sends.is_late && !watched->sends.failure) {
				stop_holding(watched->qp);
				qp_post_staged(watched->qp, watched->sends.held);
				watched->sends.held = 0;
			}
		}
		shard_unlock(shard);
	}
}
