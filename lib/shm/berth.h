/*
 * What can be seen of the links without a lock. A link has its memory in a berth, which outlives
 * it, so looking cannot fault.
 */
#pragma once

#include "runtime/lane.h"
#include "shm/shared.h"

/* Under the engine lock. Returns its number, or -ENOMEM. */
int berth_take(void);
void berth_leave(unsigned berth);

struct shared *berth_memory(unsigned berth);

/* Where the next record will show, or NULL; and whose polls are to watch that, or LANE_ANY. */
void berth_show(unsigned berth, const _Atomic uint32_t *next_word);
void berth_assign(unsigned berth, unsigned reader);

/* Count the links on which @lane waits for room. */
void berths_add_blocked(unsigned lane, int count);

/* For @lane, or LANE_ANY. Takes no lock and makes no system call. May err on the side of true. */
bool berths_may_have_work(unsigned lane);
