#include "runtime/lane.h"

#include "base/clock.h"

struct lane lanes[LANE_COUNT] = { { .tasks = LIST_INIT(lanes[0].tasks),
				    .timers.now_ns = clock_now_ns } };
_Atomic unsigned lane_count = 1;
bool lanes_are_joined = true;

bool lanes_join(uint64_t patience_ns)
{
	for (unsigned i = 1; i < load_relaxed(&lane_count); i++) {
		if (!lock_demand(&lanes[i].lock, patience_ns)) {
			while (i--)
				lock_release(&lanes[i].lock);
			return false;
		}
	}
	lanes_are_joined = true;
	return true;
}

void lanes_part(void)
{
	lanes_are_joined = false;
	for (unsigned i = 1; i < load_relaxed(&lane_count); i++)
		lock_release(&lanes[i].lock);
}

unsigned lane_of_thread(void)
{
	static _Thread_local unsigned turn;
	static unsigned turns;
	struct lane *lane;

	if (!turn)
		turn = ++turns;
	lane = &lanes[(turn - 1) % LANE_COUNT];
	if (lane == &lanes[lane_count]) {
		*lane = (struct lane){ .lock.is_taken = true, .timers.now_ns = clock_now_ns };
		list_init(&lane->tasks);
		lane_count++;
	}
	return lane - lanes;
}
