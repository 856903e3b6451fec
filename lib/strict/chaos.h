/*
 * The choices of urcm run --chaos: whether to use one of a device's freedoms, and for how long.
 *
 * A choice depends only on the seed, the freedom, the place, and how often that place has been
 * visited. Bugs of timing are mostly met on the first few visits, so later ones are disturbed ever
 * more rarely and briefly. Any thread may call these, under any of our locks.
 */
#pragma once

#include "strict/backtrace.h"
#include "strict/checks.h"

/* Read URCM_CHAOS, and add the freedoms to strict_checks. Call this once, after strict_start(). */
void chaos_start(void);

/* Names the caller, and roughly its own callers, by the same number in every run. */
uint64_t chaos_place(void);

/* How long to use @freedom for, on this visit to @place; 0 if not at all. */
uint64_t chaos_choose(enum strict_check freedom, uint64_t place);

/* The same, unless a suppression covers the caller. */
uint64_t chaos_choose_here(enum strict_check freedom, uint64_t place);

/* Hold the calling thread, if that is the choice. It holds none of our locks. With @insists, that
 * is likely and long under every seed. */
void chaos_stall(uint64_t place, bool insists);
