#include "device/seat.h"

#include "device/objects.h"

/*
 * In samples. A thread that polls only now and then is not worth a lane, and its links. Nor are
 * threads that share a CQ, so each change of poller doubles the streak that it takes.
 */
enum { SHORTEST_STREAK = 8, MOST_DOUBLINGS = 24 };

COLD static void choose(struct seat *seat)
{
	engine_lock();
	seat->lane = fabric_allows_lanes() ? lane_of_thread() : 0;
	seat->is_chosen = true;
	engine_unlock();
}

void seat_note_poll(struct seat *seat)
{
	unsigned streak = load_relaxed(&seat->streak) + 1, changes = load_relaxed(&seat->changes);
	pthread_t self = pthread_self();

	if (!pthread_equal(load_relaxed(&seat->poller), self)) {
		store_relaxed(&seat->poller, self);
		store_relaxed(&seat->changes, MIN(changes + 1, MOST_DOUBLINGS));
		streak = 0;
	}
	store_relaxed(&seat->streak, streak);
	if (streak == (unsigned)SHORTEST_STREAK << changes)
		choose(seat);
}

/* What a QP fills and takes from. Without an SRQ, the receive CQ stands in. */
struct seats {
	struct seat *all[3];
};

static struct seats seats_of(const struct soft_qp *qp)
{
	const struct ibv_qp *ibv = &qp->first.ibv;
	struct seat *receiving = &soft_cq(ibv->recv_cq)->seat;

	return (struct seats){ { receiving, &soft_cq(ibv->send_cq)->seat,
				 ibv->srq ? &soft_srq(ibv->srq)->seat : receiving } };
}

/* Datagrams go anywhere, XRC reaches any SRQ, and any QP of a PD may change its windows. */
static bool keeps_to_itself(const struct soft_qp *qp)
{
	return (qp->core.type == IBV_QPT_RC || qp->core.type == IBV_QPT_UC) &&
	       !soft_pd(qp->first.ibv.pd)->window_count;
}

/* An armed CQ has a channel to tell. */
unsigned seat_find_lane(const struct soft_qp *qp)
{
	const struct ibv_qp *ibv = &qp->first.ibv;
	unsigned lane = load_relaxed(&qp->sender.lane);
	struct seats seats;

	if (!keeps_to_itself(qp) || !fabric_has_lane(&qp->core.path, lane))
		return LANE_ANY;
	seats = seats_of(qp);
	for (size_t i = 0; i < ARRAY_SIZE(seats.all); i++)
		if (load_relaxed(&seats.all[i]->lane) != lane)
			return LANE_ANY;
	return soft_cq(ibv->send_cq)->arming || soft_cq(ibv->recv_cq)->arming ? LANE_ANY : lane;
}

static void move(struct soft_qp *qp, unsigned lane)
{
	if (qp->sender.lane == lane)
		return;
	qp_use_timers(&qp->core, &lanes[lane].timers);
	qp->sender.lane = lane;
}

void seat_reset(struct soft_qp *qp)
{
	/* Only the holder of its lane may find it waiting on a link. */
	if (list_is_linked(&qp->sender.resume.node)) {
		task_cancel(&qp->sender.resume);
		engine_defer(&qp->transmit);
	}
	move(qp, 0);
}

/* LANE_ANY if no thread has chosen, or two have chosen differently. */
static unsigned chosen_lane(const struct seats *seats)
{
	unsigned lane = LANE_ANY;

	for (size_t i = 0; i < ARRAY_SIZE(seats->all); i++) {
		const struct seat *seat = seats->all[i];

		if (seat->is_chosen && lane != LANE_ANY && seat->lane != lane)
			return LANE_ANY;
		if (seat->is_chosen)
			lane = seat->lane;
	}
	return lane;
}

void seat_follow(struct soft_qp *qp)
{
	struct seats seats;
	unsigned lane;

	if (!keeps_to_itself(qp))
		return;
	seats = seats_of(qp);
	lane = chosen_lane(&seats);
	if (lane == LANE_ANY || !fabric_may_change_lane(&qp->sender, &qp->core.path, lane))
		return;
	move(qp, lane);
	for (size_t i = 0; i < ARRAY_SIZE(seats.all); i++)
		if (seats.all[i]->lane != lane)
			seats.all[i]->lane = lane;
}

NOINLINE static void widen_unless_it_fits(struct soft_qp *qp, unsigned lane)
{
	if (!lanes_are_joined && seat_find_lane(qp) == lane)
		return;
	engine_widen(lane);
	seat_follow(qp);
}

unsigned seat_lock(struct soft_qp *qp)
{
	unsigned lane = engine_lock_lane(&qp->sender.lane);

	if (load_relaxed(&lane_count) > 1)
		widen_unless_it_fits(qp, lane);
	return lane;
}
