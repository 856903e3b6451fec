/*
 * One-shot timers on a clock that the owner supplies, so that a simulator can supply its own.
 * Starting a timer takes constant time and cannot fail.
 */
#pragma once

#include "base/util.h"

#define TIMER_NEVER UINT64_MAX

/* Zero it and set @fire before the first start. */
struct timer {
	void (*fire)(struct timer *timer);
	uint64_t due_ns;
	struct timer *child, *sibling;
	struct timer **place; /* the pointer that points here; NULL while stopped */
};

struct timers {
	uint64_t (*now_ns)(void);
	struct timer *first;
	bool needs_review; /* starting a timer sets this, for an owner that has an alarm */
};

static inline bool timer_is_running(const struct timer *timer)
{
	return timer->place != NULL;
}

static inline uint64_t timers_deadline(const struct timers *timers)
{
	return timers->first ? timers->first->due_ns : TIMER_NEVER;
}

/* Both may be called whether or not the timer is running. */
void timer_start(struct timers *timers, struct timer *timer, uint64_t delay_ns);
void timer_stop(struct timers *timers, struct timer *timer);

/* The deadline is rounded up to a whole millisecond, so that many timers share one wake-up. */
void timer_start_coarse(struct timers *timers, struct timer *timer, uint64_t delay_ns);

/* Stop and fire, earliest first, each timer that is due. */
void timers_expire(struct timers *timers);
