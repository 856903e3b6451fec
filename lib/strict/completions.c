/*
 * A watched QP's completions, on their way to the CQ and out of it. What the specification leaves
 * undefined in them is scrambled, and --chaos lets them reach the CQ late.
 */
#include <inttypes.h>

#include "strict/late_write.h"
#include "strict/lifetime.h"
#include "strict/watched.h"

#define POISON_WORD (STRICT_POISON * UINT32_C(0x01010101))

/* A failed completion's opcode is made to suggest the wrong one of the QP's two queues. */
static struct ibv_wc scrambled(struct ibv_wc wc)
{
	struct ibv_wc failed;

	if (!(wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV)))
		wc.imm_data = POISON_WORD;
	if (wc.opcode == IBV_WC_SEND || wc.opcode == IBV_WC_RDMA_WRITE)
		wc.byte_len = POISON_WORD;
	if (!wc.status)
		return wc;
	memset(&failed, STRICT_POISON, sizeof(failed));
	failed.wr_id = wc.wr_id;
	failed.status = wc.status;
	failed.qp_num = wc.qp_num;
	failed.opcode = STRICT_POISON ^ (wc.opcode & IBV_WC_RECV);
	return failed;
}

/* Late completions */

/* For watched_choose(). A completion that succeeds counts as the event of its opcode. */
enum { FLUSH_EVENT = UINT8_MAX };

static void release(struct late_completions *late)
{
	struct strict_qp *watched = late->owner;

	late_write_land();
	for (unsigned i = 0; i < late->count; i++) {
		if (late == &watched->late_sends)
			watched->plain_ops->complete_send(watched->qp, &late->entries[i]);
		else
			watched->plain_ops->complete_recv(watched->qp, &late->entries[i],
							  late->are_solicited[i]);
	}
	late->count = 0;
	timer_stop(watched->qp->timers, &late->timer);
}

static void time_has_come(struct timer *timer)
{
	release(container_of(timer, struct late_completions, timer));
}

void completions_release(struct qp *qp)
{
	release(&qp->strict->late_sends);
	release(&qp->strict->late_receives);
}

void completions_forget(struct qp *qp)
{
	qp->strict->late_sends.count = qp->strict->late_receives.count = 0;
	completions_release(qp);
}

/*
 * An adapter flushes in its own time too. An XRC target's completion goes to the CQ of the latest
 * message's SRQ, so it cannot wait.
 */
static void add(struct qp *qp, struct late_completions *late, const struct ibv_wc *wc,
		uint32_t ticket, bool solicited)
{
	bool is_flush = wc->status == IBV_WC_WR_FLUSH_ERR;
	bool may_wait = (!wc->status || is_flush) && qp->type != IBV_QPT_XRC_RECV;
	unsigned event = is_flush ? FLUSH_EVENT : wc->opcode;
	uint64_t delay_ns =
		may_wait && !late->count ? watched_choose(qp, CHAOS_LATE_COMPLETION, event) : 0;

	late->entries[late->count] = watched_has(qp, STRICT_SCRAMBLE) ? scrambled(*wc) : *wc;
	late->entries[late->count].vendor_err = ticket;
	late->are_solicited[late->count++] = solicited;
	if (delay_ns)
		timer_start(qp->timers, &late->timer, delay_ns);
	else if (!may_wait || !timer_is_running(&late->timer) ||
		 late->count == MAX_LATE_COMPLETIONS)
		release(late);
}

/* In place of the QP's own qp_ops */

static void complete_send(struct qp *qp, const struct ibv_wc *wc)
{
	if (wc->status)
		sends_return_buffers(qp);
	add(qp, &qp->strict->late_sends, wc,
	    strict_has_checks() ? TICKET_FOR_SEND | (qp->sq.head - 1) : 0, false);
}

static void complete_recv(struct qp *qp, const struct ibv_wc *wc, bool solicited)
{
	add(qp, &qp->strict->late_receives, wc, receives_note_complete(qp, wc->status), solicited);
}

/* IBV_EVENT_QP_LAST_WQE_REACHED and IBV_EVENT_SQ_DRAINED promise that completions are in the CQ. */
static void raise_event(struct qp *qp, enum ibv_event_type event)
{
	completions_release(qp);
	qp->strict->plain_ops->raise(qp, event);
}

void completions_init(struct strict_qp *watched)
{
	watched->late_sends.owner = watched->late_receives.owner = watched;
	watched->late_sends.timer.fire = watched->late_receives.timer.fire = time_has_come;
	watched->plain_ops = watched->qp->ops;
	watched->ops = *watched->plain_ops;
	watched->ops.complete_send = complete_send;
	watched->ops.complete_recv = complete_recv;
	watched->ops.raise = raise_event;
	watched->qp->ops = &watched->ops;
}

/* Polling */

static void note_polled(unsigned shard_set, uint32_t qpn, uint32_t ticket)
{
	if (!(ticket & TICKET_FOR_SEND)) {
		receives_note_polled(ticket);
		return;
	}
	for_each_data_shard(shard) {
		struct endpoint *endpoint = shard_set >> shard->index & 1
						    ? endpoint_find(&shard->endpoints, qpn)
						    : NULL;

		if (endpoint)
			sends_note_polled(container_of(endpoint, struct qp, endpoint), ticket);
	}
}

NOINLINE void strict_note_poll(unsigned shard_set, int count, void *entries, size_t entry_size)
{
	for (int i = 0; i < count; i++) {
		struct ibv_wc *wc = (void *)((uint8_t *)entries + i * entry_size);

		if (wc->vendor_err)
			note_polled(shard_set, wc->qp_num, wc->vendor_err);
		wc->vendor_err = 0;
	}
	for_each_data_shard(shard)
		if (!count && shard_set >> shard->index & 1)
			sends_note_empty_poll(shard);
}

void strict_report_overflow(const struct ibv_cq *cq, const struct ibv_wc *lost)
{
	strict_report(STRICT_CQ_OVERFLOW,
		      WITNESSES({ "created at", lifetime_origin(cq) }, { "noticed during", HERE }),
		      "a CQ of %d entries is full, and loses the completion with wr_id %#" PRIx64
		      " of QP %#x",
		      cq->cqe, (uint64_t)lost->wr_id, lost->qp_num);
}
