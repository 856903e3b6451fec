/*
 * A record is a word with its kind and size, padding, and its bytes. It starts on a cache line and
 * does not wrap. The writer zeroes the next record's word before it sets this one's.
 */
#include "fabric/ring.h"

#include <errno.h>

enum { HEADER_SIZE = 8, KIND_SHIFT = 24, KIND_SKIP_TO_START = 0xff };

static _Atomic uint32_t *word_at(const struct ring *ring, uint64_t position)
{
	return (_Atomic uint32_t *)&ring->memory->data[position % RING_SIZE];
}

static uint32_t footprint(uint32_t size)
{
	return roundup(HEADER_SIZE + size, RING_ALIGN);
}

static uint32_t left_before_end(const struct ring *ring)
{
	return RING_SIZE - ring->position % RING_SIZE;
}

static uint32_t skip_needed(const struct ring *ring, uint32_t size)
{
	return footprint(size) > left_before_end(ring) ? left_before_end(ring) : 0;
}

bool ring_has_room(struct ring *ring, uint32_t size, uint32_t spare)
{
	uint64_t end =
		ring->position + skip_needed(ring, size) + footprint(size) + RING_ALIGN + spare;

	/* Pairs with the store in ring_release(). A false value harms only the reader. */
	if (end - ring->released > RING_SIZE)
		ring->released =
			atomic_load_explicit(&ring->memory->released, memory_order_acquire);
	return end - ring->released <= RING_SIZE;
}

static void publish(struct ring *ring, uint32_t word, uint32_t length)
{
	atomic_store_explicit(word_at(ring, ring->position + length), 0, memory_order_relaxed);
	/* Pairs with the load in ring_read(). */
	atomic_store_explicit(word_at(ring, ring->position), word, memory_order_release);
	ring->position += length;
}

uint8_t *ring_reserve(struct ring *ring, uint32_t size)
{
	if (skip_needed(ring, size))
		publish(ring, (uint32_t)KIND_SKIP_TO_START << KIND_SHIFT, left_before_end(ring));
	return (uint8_t *)word_at(ring, ring->position) + HEADER_SIZE;
}

void ring_commit(struct ring *ring, unsigned kind, uint32_t size)
{
	publish(ring, kind << KIND_SHIFT | size, footprint(size));
}

bool ring_is_released(const struct ring *ring, uint64_t position)
{
	return atomic_load_explicit(&ring->memory->released, memory_order_acquire) >= position;
}

const _Atomic uint32_t *ring_next_word(const struct ring *ring)
{
	return word_at(ring, ring->position);
}

int ring_read(struct ring *ring, struct ring_record *record)
{
	uint32_t word = atomic_load_explicit(word_at(ring, ring->position), memory_order_acquire);

	if (word >> KIND_SHIFT == KIND_SKIP_TO_START) {
		ring->position += left_before_end(ring);
		word = atomic_load_explicit(word_at(ring, ring->position), memory_order_acquire);
	}
	if (!word)
		return 0;
	record->kind = word >> KIND_SHIFT;
	record->size = word % (1 << KIND_SHIFT);
	record->bytes = (const uint8_t *)word_at(ring, ring->position) + HEADER_SIZE;
	if (record->kind == KIND_SKIP_TO_START || record->size > RING_MAX_RECORD ||
	    skip_needed(ring, record->size))
		return -EPROTO;
	ring->position += footprint(record->size);
	return 1;
}

void ring_release(struct ring *ring)
{
	atomic_store_explicit(&ring->memory->released, ring->position, memory_order_release);
}
