/*
 * The one policy for polling briefly before a sleep. A spin saves a wake-up if the peer answers
 * soon, and wastes a core if it does not. So failed spins back off exponentially.
 */
#pragma once

#include "base/clock.h"
#include "base/util.h"

/* Long enough for a sleeping peer to wake, or two processes that both spin would never meet. */
#define SPIN_NS (100 * NS_PER_US)

/* The history of one waiter's spins. Starts out zero. */
struct spin {
	unsigned penalty, skips;
};

/*
 * Returns the time at which a spin that starts now is to end, or 0 if the caller is to sleep at
 * once. Sleeping costs more for each of the @sources that would have to be armed.
 */
static inline uint64_t spin_begin(struct spin *spin, unsigned sources)
{
	enum { MOST_SOURCES = 40 };

	if (spin->skips >= sources) {
		spin->skips -= sources;
		return 0;
	}
	return clock_now_ns() + (1 + MIN(sources, MOST_SOURCES)) * SPIN_NS / 2;
}

/* Let the next spin run, however many have failed. */
static inline void spin_allow(struct spin *spin)
{
	spin->skips = 0;
}

/* A spin that ends long after @end_ns has lost its core to other work, and counts as failed. */
static inline void spin_end(struct spin *spin, uint64_t end_ns, bool has_succeeded)
{
	enum { MOST_SKIPS = 255 };

	has_succeeded = has_succeeded && clock_now_ns() < end_ns + NS_PER_MS;
	spin->skips = has_succeeded ? 0 : spin->penalty;
	spin->penalty = has_succeeded ? spin->penalty / 2 : (2 * spin->penalty + 1) & MOST_SKIPS;
}
