/*
 * A peer's WRITE or atomic that --chaos lets reach memory after it has been acknowledged, as one
 * does that is still on its way over PCIe. That bus keeps its order, so the bytes land before the
 * device next touches memory or tells the program of anything. Only one write is late at a time.
 */
#pragma once

#include "memory/pin.h"

/* Which part of a write lands at once. */
enum early_part { EARLY_ALL, EARLY_NONE, EARLY_FIRST_WORD, EARLY_MIDDLE, EARLY_LAST_WORD };

/* How this thread's next access for a peer is to be carried out. It zeroes this afterwards. */
extern _Thread_local struct write_order {
	enum early_part early;
	bool is_relaxed; /* it may overtake a late write that is relaxed too */
} next_write;

/* Let the late write land, if there is one. */
void late_write_land(void);

/* The rest are called under pins_lock. Before any access; returns true if it has been dealt with.
 */
bool late_write_intercept(struct piece piece, struct access access);

/* The same as late_write_land(); or drop the write, in a process that has forked. */
void late_write_finish(bool lands);
