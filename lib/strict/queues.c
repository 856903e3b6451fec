/*
 * A send queue that is as unforgiving as an adapter's.
 *
 * An adapter reads a request's buffer some time after ibv_post_send() returns. So we leave requests
 * staged until their thread has waited for a completion, or a timer fires, and then compare each
 * buffer with its checksum from when it was posted. A later comparison would blame programs that
 * learn from the peer's reply that their buffer has been read.
 */
#include "strict/queues.h"

#include <inttypes.h>
#include <libdeflate.h>
#include <stdlib.h>

#include "base/names.h"
#include "runtime/shard.h"
#include "strict/lifetime.h"
#include "strict/pins.h"
#include "transport/work.h"

#define HOLD_NS NS_PER_MS
enum { HOLD_EMPTY_POLLS = 4 };

/* What is known of one request's buffer. */
struct buffer_snapshot {
	bool is_taken;
	uint32_t checksum;
	uint64_t write_count;
	struct backtrace posted;
};

struct strict_sends {
	struct qp *qp;
	uint32_t first_busy; /* the oldest slot that no polled completion has freed */
	uint32_t held;	     /* requests that are staged after the queue's tail */
	struct list in_held;
	pthread_t poster;
	unsigned empty_polls;
	struct timer timer;
	struct buffer_snapshot snapshots[]; /* one for each slot */
};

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
	lock_take(&strict_lock);
	strict_report(STRICT_BUFFER_REUSE, WITNESSES({ "posted at", &snapshot->posted }),
		      "the %u bytes at %#" PRIx64
		      " were %s before the device had %s them, for the %s with wr_id %#" PRIx64
		      " on QP %#x",
		      wqe->length, (uint64_t)wqe->sges[0].addr, misuse,
		      work_returns_data(wqe->opcode) ? "written" : "read",
		      wr_opcode_name(wqe->opcode), wqe->wr_id, qp->domain.qpn);
	lock_release(&strict_lock);
}

/* Returns how many requests were held. */
static uint32_t stop_holding(struct strict_sends *sends)
{
	uint32_t held = sends->held;

	sends->held = 0;
	list_remove(&sends->in_held);
	timer_stop(sends->qp->timers, &sends->timer);
	return held;
}

static void release(struct qp *qp)
{
	uint32_t held = stop_holding(qp->strict);

	if (!held)
		return;
	/* A QP that has failed meanwhile will not touch the buffers. */
	for (uint32_t i = 0; i < held && qp->attr.qp_state == IBV_QPS_RTS; i++)
		compare_snapshot(qp, qp->sq.tail + i);
	qp_post_staged(qp, held);
}

void strict_send_now(struct qp *qp)
{
	if (!qp->strict)
		return;
	release(qp);
	shard_run_tasks(qp->endpoint.shard);
}

void strict_forget_sends(struct qp *qp)
{
	if (!qp->strict)
		return;
	stop_holding(qp->strict);
	qp->strict->first_busy = qp->sq.tail;
}

static void hold_has_ended(struct timer *timer)
{
	release(container_of(timer, struct strict_sends, timer)->qp);
}

int strict_add_sends(struct qp *qp)
{
	size_t slots = strict_has(STRICT_BUFFER_REUSE) ? qp->sq.mask + 1 : 0;

	if (!strict_is_on())
		return 0;
	qp->strict = calloc(1, sizeof(*qp->strict) + slots * sizeof(struct buffer_snapshot));
	if (!qp->strict)
		return -ENOMEM;
	qp->strict->qp = qp;
	qp->strict->timer.fire = hold_has_ended;
	return 0;
}

int strict_stage_send(struct qp *qp, uint32_t staged, const struct ibv_send_wr *wr,
		      const struct path *to)
{
	const struct strict_sends *sends = qp->strict;
	const struct work_queue *sq = &qp->sq;
	int err = to ? lifetime_check(wr->wr.ud.ah) : 0;

	if (!err && wr->opcode == IBV_WR_BIND_MW)
		err = lifetime_check(wr->bind_mw.mw) ?: lifetime_check(wr->bind_mw.bind_info.mr);
	if (err)
		return err;
	staged += sends->held;
	if (strict_has(STRICT_QUEUE_SIZE) && qp->attr.qp_state >= IBV_QPS_RTS &&
	    sq->tail + staged - sends->first_busy >= sq->depth)
		return refuse(ENOMEM,
			      "all %u slots of QP %#x's send queue are in use; a slot is free only "
			      "once its completion, or a later one, has been polled",
			      sq->depth, qp->domain.qpn);
	return qp_stage_send(qp, staged, wr, to);
}

void strict_post_staged(struct qp *qp, uint32_t count)
{
	struct strict_sends *sends = qp->strict;
	uint32_t first = qp->sq.tail + sends->held;
	bool holds = sends->held;

	for (uint32_t i = 0; i < count && strict_has(STRICT_BUFFER_REUSE); i++) {
		take_snapshot(qp, first + i);
		holds |= snapshot_at(qp, first + i)->is_taken;
	}
	sends->held += count;
	if (!holds || qp->attr.qp_state != IBV_QPS_RTS) {
		qp_post_staged(qp, stop_holding(sends));
		return;
	}
	sends->poster = pthread_self();
	if (list_is_linked(&sends->in_held))
		return;
	sends->empty_polls = 0;
	list_append(&qp->endpoint.shard->held_sends, &sends->in_held);
	timer_start(qp->timers, &sends->timer, HOLD_NS);
}

/* A completion frees its request's slot and all earlier ones. */
static void free_slots(struct qp *qp, const struct ibv_wc *wc)
{
	struct strict_sends *sends = qp->strict;

	/* Any request may have failed, signalled or not, and the QP sends nothing after that. */
	if (wc->status) {
		sends->first_busy = qp->sq.head;
		return;
	}
	for (uint32_t index = sends->first_busy; index != qp->sq.head; index++) {
		const struct send_wqe *wqe = work_send_at(qp, index);

		if (wqe->flags & IBV_SEND_SIGNALED && wqe->wr_id == wc->wr_id) {
			sends->first_busy = index + 1;
			return;
		}
	}
}

static void note_completions(const struct shard *shard, int count, const uint8_t *entries,
			     size_t entry_size)
{
	for (int i = 0; i < count && strict_has(STRICT_QUEUE_SIZE); i++) {
		const struct ibv_wc *wc = (const void *)(entries + i * entry_size);
		struct endpoint *endpoint = endpoint_find(&shard->endpoints, wc->qp_num);

		if (endpoint && !(wc->opcode & IBV_WC_RECV))
			free_slots(container_of(endpoint, struct qp, endpoint), wc);
	}
}

/* Another thread's polls say nothing about whether the poster has finished with its buffer. */
static void note_empty_poll(const struct shard *shard)
{
	list_for_each_entry(struct strict_sends, sends, &shard->held_sends, in_held)
		if (pthread_equal(sends->poster, pthread_self()) &&
		    ++sends->empty_polls >= HOLD_EMPTY_POLLS)
			release(sends->qp);
}

COLD void strict_note_poll(unsigned shard_set, int count, const void *entries, size_t entry_size)
{
	for_each_data_shard(shard) {
		if (shard_set >> shard->index & 1 && count)
			note_completions(shard, count, entries, entry_size);
		else if (shard_set >> shard->index & 1)
			note_empty_poll(shard);
	}
}

void strict_report_overflow(const struct ibv_cq *cq, const struct ibv_wc *lost)
{
	struct backtrace here;

	backtrace_take(&here);
	lock_take(&strict_lock);
	strict_report(STRICT_CQ_OVERFLOW,
		      WITNESSES({ "created at", lifetime_origin(cq) }, { "noticed during", &here }),
		      "a CQ of %d entries is full, and loses the completion with wr_id %#" PRIx64
		      " of QP %#x",
		      cq->cqe, (uint64_t)lost->wr_id, lost->qp_num);
	lock_release(&strict_lock);
}

/* An adapter would have sent these before the process had finished exiting. */
__attribute__((destructor(102))) static void release_at_exit(void)
{
	if (!strict_is_on() || call_is_reentrant() || shards_are_stuck())
		return;
	for_each_data_shard(shard) {
		shard_lock(shard);
		list_for_each_entry(struct strict_sends, sends, &shard->held_sends, in_held)
			qp_post_staged(sends->qp, stop_holding(sends));
		shard_unlock(shard);
	}
}
