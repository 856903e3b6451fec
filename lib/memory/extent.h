/*
 * Where the bytes of each pin are now. A pin starts as one extent, at the address that was
 * registered, and is split as the program unmaps, moves or protects parts of it.
 *
 * All calls hold pins_lock, and none calls malloc().
 */
#pragma once

#include "memory/intervals.h"
#include "memory/pin.h"

enum extent_state {
	EXTENT_MAPPED, /* in a mapping of the program's */
	/* The program has released its pages, and they are in a mapping of ours. */
	EXTENT_SET_ASIDE,
	EXTENT_LOST,	/* the program has released its pages, and we could not keep them */
	EXTENT_UNKNOWN, /* we had no memory to record what the program did to a part of it */
};

struct extent {
	struct interval now;
	uintptr_t registered_at;
	enum extent_state state;
	const char *release; /* how the program released it, such as "unmapped"; or NULL */
	int rights;	     /* of its pages, as mprotect() takes them */
	struct pin *pin;
	struct list in_pin; /* in the order of @registered_at */
};

static inline size_t extent_length(const struct extent *extent)
{
	return extent->now.end - extent->now.start;
}

/* Give a new pin its first extent. Returns 0 or -ENOMEM. */
int extents_add(struct pin *pin, struct range bytes);

/* Remove a pin's extents, and unmap the pages that were set aside only for it. */
void extents_remove(struct pin *pin);

/*
 * For a forked child, without the lock. If another thread of the parent was in the middle of a
 * change, the inherited pins no longer follow their pages, and new ones start from nothing.
 */
void extents_abandon_if_torn(void);

/*
 * Visit the extents that now have bytes in @range, in the order of their starts. Pass NULL for the
 * first. Returns NULL after the last.
 */
struct extent *extents_next(const struct extent *after, struct range range);

/*
 * Call this before the mappings of @range change. It waits for accesses to its extents, makes later
 * ones wait for pins_lock, and splits the extents that cross either end of the range.
 */
void extents_freeze(struct range range);

/* These three record what has happened to a frozen range. @release becomes its extents' own. */
void extents_move(struct range range, uintptr_t to, enum extent_state state, const char *release);
void extents_lose(struct range range, const char *release);
void extents_protect(struct range range, int rights);

/* End every freeze. Pins that are as they were registered are accessed without the lock again. */
void extents_thaw(void);
