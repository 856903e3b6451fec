/*
 * A peer's WRITE or atomic that --chaos lets reach memory after it has been acknowledged, as one
 * does that is still on its way over PCIe. That bus keeps its order, so the bytes land before the
 * device next touches memory or tells the program of anything. Only one write is late at a time.
 */
#pragma once

#include "memory/pin.h"

/* How this thread's next access for a peer is to be carried out. It zeroes this afterwards. */
extern _Thread_local struct write_order {
	bool is_late;
	unsigned first_early; /* from this word on, every other one lands at once */
	bool is_relaxed; /* its last word lands at once, and it may overtake a relaxed late write */
} next_write;

/* Let the late write land, if there is one. */
void late_write_land(void);

/* The rest are called under pins_lock. */

/* Call before each access. Returns true if it has become a late write, which the caller skips. */
bool late_write_intercept(struct piece piece, struct access access);

/* The same as late_write_land(); or drop the write, in a process that has forked. */
void late_write_finish(bool lands);
