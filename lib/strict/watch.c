/* A watched QP's life. */
#include <stdlib.h>

#include "base/failures.h"
#include "strict/chaos.h"
#include "strict/late_write.h"
#include "strict/suppressions.h"
#include "strict/watched.h"

/* These checks act when packets come, with none of the program's calls on the stack. */
static unsigned find_suppressed(void)
{
	static const enum strict_check checks[] = { STRICT_SCRAMBLE,	   STRICT_RETRIES,
						    STRICT_PATH_MTU,	   STRICT_READ_DEPTH,
						    CHAOS_LATE_COMPLETION, CHAOS_LATE_WRITE,
						    CHAOS_LATE_READ,	   CHAOS_LOST_PACKET,
						    CHAOS_LOST_DATAGRAM };
	struct backtrace here;
	unsigned suppressed = 0;

	if (!strict_is_on())
		return 0;
	backtrace_take(&here);
	for (size_t i = 0; i < ARRAY_SIZE(checks); i++)
		if (strict_has(checks[i]) && suppressions_cover(checks[i], &here))
			suppressed |= 1U << checks[i];
	return suppressed;
}

int strict_watch_qp(struct qp *qp, struct strict_cq *recv_cq)
{
	static _Atomic uint32_t count;
	size_t slots = strict_has(STRICT_BUFFER_REUSE) ? qp->sq.mask + 1 : 0;
	struct strict_qp *watched =
		calloc(1, sizeof(*watched) + slots * sizeof(struct buffer_snapshot));

	if (!watched)
		return -ENOMEM;
	watched->qp = qp;
	watched->suppressed = find_suppressed();
	watched->serial = count++;
	watched->receives.cq = recv_cq;
	list_init(&watched->receives.loans);
	sends_init(&watched->sends);
	completions_init(watched);
	arrivals_init(&watched->arrivals);
	qp->strict = watched;
	qp->counts_resends = watched_has(qp, STRICT_RETRIES);
	qp->marks_reads = watched_has(qp, STRICT_READ_DEPTH);
	return 0;
}

uint64_t watched_choose(const struct qp *qp, enum strict_check freedom, unsigned event)
{
	uint64_t place = event * WATCHED_DISTINCT_QPS + qp->strict->serial % WATCHED_DISTINCT_QPS;

	if (!watched_has(qp, freedom) || chaos_is_worn_out(freedom, place))
		return 0;
	qp->strict->calm_steps = 0;
	return chaos_choose(freedom, place);
}

/* Resting */

static bool holds_nothing(const struct strict_qp *watched)
{
	return !watched->sends.held && !watched->sends.is_late && !watched->late_sends.count &&
	       !watched->late_receives.count && !watched->arrivals.late_datagram &&
	       !timer_is_running(&watched->arrivals.read_timer);
}

void watched_end_step(struct qp *qp)
{
	enum { CALM_STEPS_TO_REST = 1024 };
	struct strict_qp *watched = qp->strict;

	if (strict_has_checks() || ++watched->calm_steps < CALM_STEPS_TO_REST ||
	    failures_include_requests() || qp->type == IBV_QPT_XRC_RECV || !holds_nothing(watched))
		return;
	arrivals_forget(qp);
	qp->ops = watched->plain_ops;
	qp->resting = watched;
	qp->strict = NULL;
}

void strict_rouse(struct qp *qp)
{
	struct strict_qp *watched = qp->strict ?: qp->resting;

	if (!watched)
		return;
	watched->calm_steps = 0;
	qp->ops = &watched->ops;
	qp->strict = watched;
	qp->resting = NULL;
}

/* Changes of state */

/* Sends that --chaos holds stay behind, to be flushed or dropped as they might be on an adapter. */
void strict_before_change(struct qp *qp)
{
	if (!qp->strict)
		return;
	late_write_land();
	if (!qp->strict->sends.is_late)
		sends_release(qp);
	shard_run_tasks(qp->endpoint.shard);
	/* The tasks may have received the packet that lets the QP rest. */
	if (qp->strict)
		completions_release(qp);
}

/* On the wire, the size of its packets shows a QP's path MTU. */
void strict_after_change(struct qp *qp, enum ibv_mtu port_mtu)
{
	qp->strict->arrivals.port_mtu = port_mtu;
	if (watched_has(qp, STRICT_PATH_MTU) && qp->type != IBV_QPT_UD &&
	    qp->path.peer != PEER_OTHER_HOST)
		qp->path.marks = (qp->path.marks & ~MARK_MTU) | qp->attr.path_mtu;
	if (qp->attr.qp_state == IBV_QPS_RESET)
		strict_forget_work(qp);
	else if (qp->attr.qp_state != IBV_QPS_RTS)
		sends_release(qp);
}

void strict_forget_work(struct qp *qp)
{
	if (!qp->strict)
		return;
	arrivals_forget(qp);
	completions_forget(qp);
	sends_forget(qp);
	strict_forget_receives(&qp->strict->receives);
}
