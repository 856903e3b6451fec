/*
 * Which lane guards a CQ, an SRQ or a QP. A CQ goes to the lane of the thread that keeps polling
 * it, and a QP follows its CQs, taking along what no thread polls. Under its lane's lock alone a QP
 * may touch only what is in that lane. One that needs more does not fit, and takes them all.
 */
#pragma once

#include <pthread.h>

#include "runtime/lane.h"

/* Starts out zero. */
struct seat {
	lane_number lane;
	bool is_chosen; /* by a thread's polls */
	_Atomic pthread_t poller;
	_Atomic unsigned streak, changes;
};

struct soft_qp;

/* Called without a lock, for a sample of a CQ's polls. */
void seat_note_poll(struct seat *seat);

/* Under any lane's lock: the lane that the QP fits in, or LANE_ANY. */
unsigned seat_find_lane(const struct soft_qp *qp);

/* Under the engine lock: move the QP to the lane of its CQs if it can go now, or back to lane 0. */
void seat_follow(struct soft_qp *qp);
void seat_reset(struct soft_qp *qp);

/* Take the QP's lane, or the engine lock if it does not fit. For engine_unlock_lane(). */
unsigned seat_lock(struct soft_qp *qp);
