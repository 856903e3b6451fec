/*
 * The choices of urcm run --chaos: whether to use one of a device's freedoms, and for how long.
 *
 * A choice depends only on the seed, the freedom, the place, and how often that place has been
 * visited. Bugs of timing are mostly met on the first few visits, so later ones are disturbed ever
 * more rarely and briefly, until the place is worn out. Any thread may call these, under any of our
 * locks.
 */
#pragma once

#include "strict/backtrace.h"
#include "strict/checks.h"

/* Read URCM_CHAOS, and add the freedoms to strict_checks. Call this once, after strict_start(). */
void chaos_start(void);

static inline bool chaos_is_on(void)
{
	return strict_checks & CHAOS_FREEDOMS;
}

/* Whether the process has listened, or has only connected. The two sides are slow in turn. */
extern _Atomic enum side { SIDE_UNKNOWN, SIDE_ACTIVE, SIDE_PASSIVE } chaos_side;

/*
 * A hash of the call site in this library and of the stack's depth, which stands for the program's
 * call site. It is the same in every run.
 */
uint64_t chaos_place(void);

/*
 * How long to use @freedom for, on this visit to @place; 0 if not at all. For CHAOS_LATE_SEND, the
 * lowest bit of @place tells a QP from the one made before it.
 */
uint64_t chaos_choose(enum strict_check freedom, uint64_t place);

/* The same, unless a suppression covers the caller. */
uint64_t chaos_choose_here(enum strict_check freedom, uint64_t place);

/* Whether @freedom will never be used at @place again. */
bool chaos_is_worn_out(enum strict_check freedom, uint64_t place);

/* Count a visit to a call that posts work requests. Returns false if its place is worn out. */
bool chaos_visit_post(uint64_t place);

/* Most races lie around the arming of a CQ, or just after a call whose outcome comes by itself. */
enum stall_point { STALL_ELSEWHERE, STALL_BEFORE_ARMING, STALL_AFTER_ARMING, STALL_AFTER_STARTING };

/* Hold the calling thread, if that is the choice. It holds none of our locks. */
void chaos_stall(uint64_t place, enum stall_point point);
