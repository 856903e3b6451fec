/*
 * When one end of a link has to wake the other, by writing a byte to their socket.
 *
 * There is one rule. An end that is about to wait says so in shared memory, executes a fence, and
 * looks again. An end that has written or read records executes a fence, and then looks whether the
 * other is waiting. So at least one of the two sees what the other did. tests/unit/doorbell.c tries
 * these functions in every interleaving, and shows that each fence is needed.
 */
#pragma once

#include "carrier/shm/ring.h"
#include "runtime/traffic.h"

/* In the mask: the link is active, so its owner's program looks at it whenever it receives. */
enum { DOORBELL_ACTIVE = TRAFFIC_ALL + 1 };

/* Each end has one in the shared memory. Starts out zero. */
struct doorbell {
	_Atomic uint32_t mask; /* the enum traffic that its owner is not to be woken for */
	_Atomic uint32_t wants_room;
};

/* Returns true if @in has records, which may have come while the old mask hid them. */
static inline bool doorbell_set_mask(struct doorbell *ours, unsigned mask, const struct ring *in)
{
	if (load_relaxed(&ours->mask) != mask)
		store_relaxed(&ours->mask, mask);
	/* Pairs with the fence in doorbell_is_due(). */
	atomic_thread_fence(memory_order_seq_cst);
	return ring_has_records(in);
}

/* Ask to be woken when the peer has read more of @out. Returns true if there is room already. */
static inline bool doorbell_ask_for_room(struct doorbell *ours, struct ring *out, uint32_t size,
					 uint32_t spare)
{
	store_relaxed(&ours->wants_room, 1);
	/* Pairs with the fence in doorbell_is_due(). */
	atomic_thread_fence(memory_order_seq_cst);
	return ring_has_room(out, size, spare);
}

/*
 * Whether to ring, now that we have committed records of the traffic in @written, or have released
 * records. An end that polls for completions finds new room by itself.
 */
static inline bool doorbell_is_due(const struct doorbell *theirs, unsigned written,
				   bool has_released)
{
	unsigned mask;

	/* Pairs with the fences in doorbell_set_mask() and doorbell_ask_for_room(). */
	atomic_thread_fence(memory_order_seq_cst);
	mask = load_relaxed(&theirs->mask);
	return written & ~mask ||
	       (has_released && !(mask & TRAFFIC_COMPLETION) && load_relaxed(&theirs->wants_room));
}

/* Whether a completion's record would ring, on a link that the peer's program can be left to read.
 */
static inline bool doorbell_is_for_active_link(const struct doorbell *theirs)
{
	return !(load_relaxed(&theirs->mask) & TRAFFIC_COMPLETION) &&
	       doorbell_is_due(theirs, TRAFFIC_COMPLETION, false) &&
	       load_relaxed(&theirs->mask) & DOORBELL_ACTIVE;
}
