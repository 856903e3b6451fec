#include "clock.h"

uint64_t sim_now_ns;
static uint64_t random_state;

static uint64_t now_ns(void)
{
	return sim_now_ns;
}

struct timers sim_timers = { .now_ns = now_ns };

bool sim_fire_next(uint64_t limit_ns)
{
	if (!sim_timers.first || timers_deadline(&sim_timers) > limit_ns)
		return false;
	sim_now_ns = MAX(sim_now_ns, timers_deadline(&sim_timers));
	timers_expire(&sim_timers);
	return true;
}

void sim_seed(unsigned seed)
{
	random_state = seed * UINT64_C(0x9e3779b97f4a7c15);
}

uint32_t sim_random(uint32_t below)
{
	random_state = random_state * UINT64_C(6364136223846793005) + 1442695040888963407;
	return (random_state >> 32) % below;
}
