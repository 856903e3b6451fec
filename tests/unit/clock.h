/* A simulated clock, with the timers that run on it, and repeatable random numbers. */
#pragma once

#include "base/timer.h"

extern uint64_t sim_now_ns;
extern struct timers sim_timers;

/* Jump to the next timer and fire it. False if there is none up to @limit_ns. */
bool sim_fire_next(uint64_t limit_ns);

void sim_seed(unsigned seed);
uint32_t sim_random(uint32_t below);
