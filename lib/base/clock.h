/* The monotonic clock, in nanoseconds. */
#pragma once

#include <sys/time.h>
#include <time.h>

#include "base/util.h"

static inline uint64_t clock_ns_of(const struct timespec *time)
{
	return time->tv_sec * NS_PER_S + time->tv_nsec;
}

static inline struct timespec clock_timespec(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S) };
}

/* Rounded up, so that a wait is never short. */
static inline struct timeval clock_timeval(uint64_t ns)
{
	struct timespec time = clock_timespec(roundup(ns, NS_PER_US));

	return (struct timeval){ time.tv_sec, time.tv_nsec / (long)NS_PER_US };
}

static inline uint64_t clock_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return clock_ns_of(&now);
}

/* Rounded up, for a call that takes milliseconds; 0 once it has passed. */
static inline int clock_ms_until(uint64_t deadline_ns)
{
	uint64_t now_ns = clock_now_ns();

	return now_ns < deadline_ns ? (int)MIN(howmany(deadline_ns - now_ns, NS_PER_MS), INT32_MAX)
				    : 0;
}
