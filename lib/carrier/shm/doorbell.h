/*
 * When one end of a link has to wake the other, by a doorbell notice on their socket.
 *
 * There is one rule. An end that is about to wait says so in shared memory, executes a fence, and
 * looks again. An end that has written or read records executes a fence, and then looks whether the
 * other is waiting. So at least one of the two sees what the other did. tests/unit/doorbell.c tries
 * these functions in every interleaving, and shows that each fence is needed.
 *
 * The second fence waits for a cache line from the other core, which is slow. So an end leaves it
 * out while its peer shows DOORBELL_STEADY. The peer may then miss a record just as it stops
 * polling, and therefore looks at the ring once more a little later.
 */
#pragma once

#include "carrier/shm/ring.h"
#include "runtime/shard.h"

/* A ring's reader and its writer each have one in the ring's memory. Starts out zero. */
struct doorbell {
	_Atomic uint32_t mask;	     /* the enum traffic that its owner is not to be woken for */
	_Atomic uint32_t wants_room; /* only a writer does */
};

/* Takes NULL. */
static inline void doorbell_store_mask(struct doorbell *doorbell, unsigned mask)
{
	if (doorbell && load_relaxed(&doorbell->mask) != mask)
		store_relaxed(&doorbell->mask, mask);
}

/* Returns true if @in has records, which may have come while the old mask hid them. */
static inline bool doorbell_set_mask(struct doorbell *as_reader, struct doorbell *as_writer,
				     unsigned mask, const struct ring *in)
{
	doorbell_store_mask(as_writer, mask);
	doorbell_store_mask(as_reader, mask);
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

/* Takes NULL, for an end that we have no reason to wake. */
static inline bool doorbell_is_steady(const struct doorbell *doorbell)
{
	/* The look comes after our stores, however long this thread is kept from its core. */
	atomic_signal_fence(memory_order_seq_cst);
	return !doorbell || load_relaxed(&doorbell->mask) & DOORBELL_STEADY;
}

/*
 * Whether to ring, now that we have committed the traffic in @written for @reader, or have released
 * records of @writer. Either is NULL if we have not. An end that polls finds new room by itself.
 */
static inline bool doorbell_is_due(const struct doorbell *reader, unsigned written,
				   const struct doorbell *writer)
{
	if (!(written & TRAFFIC_ONE_SIDED) && doorbell_is_steady(reader) &&
	    doorbell_is_steady(writer))
		return false;
	/* Pairs with the fences in doorbell_set_mask() and doorbell_ask_for_room(). */
	atomic_thread_fence(memory_order_seq_cst);
	return (reader && written & ~load_relaxed(&reader->mask)) ||
	       (writer && !(load_relaxed(&writer->mask) & TRAFFIC_AWAITED) &&
		load_relaxed(&writer->wants_room));
}

/* Whether an awaited record would ring, on a link that the peer's program can be left to read. */
static inline bool doorbell_is_for_active_link(const struct doorbell *reader)
{
	return !(load_relaxed(&reader->mask) & TRAFFIC_AWAITED) &&
	       doorbell_is_due(reader, TRAFFIC_AWAITED, NULL) &&
	       load_relaxed(&reader->mask) & DOORBELL_ACTIVE;
}
