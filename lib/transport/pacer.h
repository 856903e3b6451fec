/*
 * RoCEv2's congestion control, after DCQCN. A switch marks packets with ECN, their receiver answers
 * with a congestion notification packet (CNP), and their sender lowers its rate.
 *
 * A QP has no limit on its rate until its first CNP. CNPs halve the limit, and time raises it again
 * until it is lifted. Only packets that have a payload are held back.
 */
#pragma once

#include "base/timer.h"

struct qp;

struct pacer {
	uint64_t bytes_per_ms; /* 0 while there is no limit */
	int64_t credit_bytes;  /* what may be sent before the next tick */
	struct timer tick;
	bool is_holding;	    /* a packet waits for credit */
	uint64_t cut_ns, cut_bytes; /* the time of the latest cut, and the QP's sent_bytes then */

	/* As a receiver. */
	bool has_sent_cnp;
	uint64_t cnp_ns; /* when the latest was sent */
};

/* The QP has received a CNP. */
void pacer_slow_down(struct qp *qp);

/* Whether the packet after one of @length bytes would have to wait. */
static inline bool pacer_runs_out(const struct pacer *pacer, uint32_t length)
{
	return pacer->bytes_per_ms && pacer->credit_bytes <= length;
}

/* Whether a packet with a payload has to wait. If so, the QP is woken when it may go. */
static inline bool pacer_holds(struct pacer *pacer)
{
	if (!pacer_runs_out(pacer, 0))
		return false;
	pacer->is_holding = true;
	return true;
}

/* Whether a packet that arrives marked is to be answered by a CNP, which this counts as sent. */
bool pacer_may_notify(struct qp *qp);

/* Lift the limit. */
void pacer_stop(struct qp *qp);
