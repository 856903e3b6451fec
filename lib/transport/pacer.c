#include "transport/pacer.h"

#include "transport/qp.h"

#define TICK_NS (250 * NS_PER_US)
/* The CNPs that one burst of packets causes count as one. */
#define CUT_INTERVAL_NS NS_PER_MS
/* A receiver sends CNPs for one QP no more often than this. */
#define CNP_INTERVAL_NS (50 * NS_PER_US)

enum {
	/* In bytes a millisecond: 10 Mbit/s, and 40 Gbit/s, which is more than a QP can send. */
	LOWEST_RATE = 1250,
	LINE_RATE = 5000000,
	/* Each tick adds a share of the rate, and a constant that lets slow QPs catch up. */
	GROWTH_DIVISOR = 128,
	GROWTH_CONSTANT = 32,
};

static int64_t bytes_per_tick(const struct pacer *pacer)
{
	return (int64_t)(pacer->bytes_per_ms * TICK_NS / NS_PER_MS);
}

static void tick(struct timer *timer)
{
	struct qp *qp = container_of(timer, struct qp, pacer.tick);
	struct pacer *pacer = &qp->pacer;
	/* Timers can be late, and a few ticks that were missed are made up for. */
	uint64_t ticks = MIN(1 + (qp->timers->now_ns() - timer->due_ns) / TICK_NS, 4U);

	pacer->credit_bytes = MIN(pacer->credit_bytes, 0) + (int64_t)ticks * bytes_per_tick(pacer);
	pacer->bytes_per_ms += ticks * (pacer->bytes_per_ms / GROWTH_DIVISOR + GROWTH_CONSTANT);
	if (pacer->bytes_per_ms < LINE_RATE)
		timer_start(qp->timers, timer, TICK_NS);
	else
		pacer->bytes_per_ms = 0;
	if (pacer->is_holding && !pacer_runs_out(pacer, 0)) {
		pacer->is_holding = false;
		qp->ops->wake(qp);
	}
}

void pacer_slow_down(struct qp *qp)
{
	struct pacer *pacer = &qp->pacer;
	uint64_t now_ns = qp->timers->now_ns(), elapsed_ns = now_ns - pacer->cut_ns;
	uint64_t rate = LINE_RATE;

	if (pacer->bytes_per_ms && elapsed_ns < CUT_INTERVAL_NS)
		return;
	/* Halving a limit that the QP does not reach would not slow it down. */
	if (pacer->bytes_per_ms)
		rate = MIN(pacer->bytes_per_ms,
			   (qp->sent_bytes - pacer->cut_bytes) * NS_PER_MS / elapsed_ns);
	pacer->bytes_per_ms = MAX(rate / 2, LOWEST_RATE);
	pacer->cut_ns = now_ns;
	pacer->cut_bytes = qp->sent_bytes;
	if (timer_is_running(&pacer->tick)) {
		pacer->credit_bytes = MIN(pacer->credit_bytes, bytes_per_tick(pacer));
	} else {
		pacer->credit_bytes = bytes_per_tick(pacer);
		pacer->tick.fire = tick;
		timer_start(qp->timers, &pacer->tick, TICK_NS);
	}
}

bool pacer_may_notify(struct qp *qp)
{
	uint64_t now_ns = qp->timers->now_ns();

	if (qp->pacer.has_sent_cnp && now_ns - qp->pacer.cnp_ns < CNP_INTERVAL_NS)
		return false;
	qp->pacer.cnp_ns = now_ns;
	qp->pacer.has_sent_cnp = true;
	return true;
}

void pacer_stop(struct qp *qp)
{
	timer_stop(qp->timers, &qp->pacer.tick);
	qp->pacer = (struct pacer){ 0 };
}
