/*
 * A record is a word with its kind, lead and size, then that many words of lead, and its bytes. It
 * starts on a cache line and does not wrap. The next record's word is zero before this one's is
 * set.
 */
#include "carrier/shm/ring.h"

#include <errno.h>

#include "base/hint.h"

enum {
	HEADER_SIZE = 4,
	LEAD_SHIFT = 20,
	KIND_SHIFT = 24,
	KIND_SKIP_TO_START = 0xff,

	LARGE = 1024,
	/*
	 * A processor fetches the lines after the one that it watches, so those are cleared early.
	 * They are taken from the reader's cache earlier still, or each fence would wait for that.
	 */
	CLEAR_AHEAD = 20 * RING_ALIGN,
	FETCH_AHEAD = 32 * RING_ALIGN,
	READ_AHEAD = 2 * RING_ALIGN,
	/* Small records start again here if the reader is near, to keep the rest untouched. */
	EARLY_END = 52 << 10,
	NEAR = 16 << 10,
	SPREAD_BEYOND = 55 << 10,
	/* Two of the largest records and some spare room, so that one always comes to fit. */
	LEAN_END = 160 << 10,
};

static _Atomic uint32_t *word_at(const struct ring *ring, uint64_t position)
{
	return (_Atomic uint32_t *)&ring->memory->data[position % RING_SIZE];
}

static uint32_t footprint(uint32_t size)
{
	return roundup(HEADER_SIZE + size + (size >= LARGE ? RING_ALIGN - HEADER_SIZE : 0),
		       RING_ALIGN);
}

static uint32_t left_before_end(const struct ring *ring)
{
	return RING_SIZE - ring->position % RING_SIZE;
}

static uint32_t skip_needed(const struct ring *ring, uint32_t size)
{
	uint32_t end = ring->position % RING_SIZE + footprint(size);

	return end > (ring->is_lean ? LEAN_END : RING_SIZE) ? left_before_end(ring) : 0;
}

/* Pairs with the store in ring_release(). A false value harms only the reader. */
static void look_at_reader(struct ring *ring)
{
	ring->released = atomic_load_explicit(&ring->memory->released, memory_order_acquire);
}

/* Such a record needs no skip, and no lead. */
static bool is_small_and_early(const struct ring *ring, uint32_t size)
{
	return size < LARGE && ring->position % RING_SIZE < EARLY_END;
}

static NOINLINE bool has_room_for_any(struct ring *ring, uint32_t size, uint32_t spare)
{
	uint64_t end =
		ring->position + skip_needed(ring, size) + footprint(size) + CLEAR_AHEAD + spare;

	if (end - ring->released > RING_SIZE)
		look_at_reader(ring);
	return end - ring->released <= RING_SIZE;
}

bool ring_has_room(struct ring *ring, uint32_t size, uint32_t spare)
{
	return likely(is_small_and_early(ring, size) &&
		      ring->position - ring->released <=
			      RING_SIZE - footprint(LARGE - 1) - CLEAR_AHEAD - (uint64_t)spare) ||
	       has_room_for_any(ring, size, spare);
}

static void prefetch_for_writing(const volatile void *place)
{
#ifdef __x86_64__
	/* Compilers use this instruction only when told that the processor has it. */
	__asm__("prefetchw (%0)" : : "r"(place));
#else
	__builtin_prefetch((const void *)place, 1);
#endif
}

/* This works on a copy of the ring, or the compiler would read each member again after a store. */
static void publish(struct ring *ring, uint32_t word, uint32_t length)
{
	const struct ring old = *ring;
	uint64_t next = old.position + length, cleared = old.cleared;

	if (unlikely(cleared <= next)) {
		store_relaxed(word_at(&old, next), 0);
		cleared = next + RING_ALIGN;
	}
	/* Pairs with the load in ring_read(). */
	atomic_store_explicit(word_at(&old, old.position), word, memory_order_release);
	for (; cleared < next + CLEAR_AHEAD; cleared += RING_ALIGN)
		store_relaxed(word_at(&old, cleared), 0);
	prefetch_for_writing(word_at(&old, next + FETCH_AHEAD));
	ring->position = next;
	ring->cleared = cleared;
}

static bool ends_early(struct ring *ring, uint32_t size)
{
	if (size >= LARGE || ring->position % RING_SIZE - EARLY_END >= footprint(LARGE - 1))
		return false;
	look_at_reader(ring);
	return ring->position - ring->released <= NEAR;
}

static NOINLINE uint8_t *reserve_any(struct ring *ring, uint32_t size, uint32_t body)
{
	/* A record that was given up may have been written over the lines ahead. */
	if (ring->is_reserved)
		ring->cleared = ring->position + RING_ALIGN;
	ring->is_reserved = true;
	if (skip_needed(ring, size) || ends_early(ring, size))
		publish(ring, (uint32_t)KIND_SKIP_TO_START << KIND_SHIFT, left_before_end(ring));
	ring->is_spread |= ring->position % RING_SIZE + size > SPREAD_BEYOND;
	ring->lead = size >= LARGE ? -(HEADER_SIZE + body) % RING_ALIGN / 4 : 0;
	return (uint8_t *)(word_at(ring, ring->position) + 1 + ring->lead);
}

uint8_t *ring_reserve(struct ring *ring, uint32_t size, uint32_t body)
{
	if (unlikely(!is_small_and_early(ring, size) || ring->is_reserved))
		return reserve_any(ring, size, body);
	ring->is_reserved = true;
	return (uint8_t *)(word_at(ring, ring->position) + 1);
}

void ring_commit(struct ring *ring, unsigned kind, uint32_t size)
{
	ring->is_reserved = false;
	publish(ring, kind << KIND_SHIFT | (size >= LARGE ? ring->lead << LEAD_SHIFT : 0) | size,
		footprint(size));
}

bool ring_is_released(const struct ring *ring, uint64_t position)
{
	return atomic_load_explicit(&ring->memory->released, memory_order_acquire) >= position;
}

bool ring_has_records(const struct ring *ring)
{
	return ring->memory && load_relaxed(word_at(ring, ring->position));
}

void ring_read_ahead(const struct ring *ring)
{
	__builtin_prefetch((const void *)word_at(ring, ring->position + READ_AHEAD));
}

static int read_any(struct ring *ring, struct ring_record *record)
{
	uint32_t word = atomic_load_explicit(word_at(ring, ring->position), memory_order_acquire);
	uint32_t lead;

	if (word >> KIND_SHIFT == KIND_SKIP_TO_START) {
		ring->position += left_before_end(ring);
		word = atomic_load_explicit(word_at(ring, ring->position), memory_order_acquire);
	}
	if (!word)
		return 0;
	record->kind = word >> KIND_SHIFT;
	record->size = word % (1 << LEAD_SHIFT);
	lead = record->size >= LARGE ? word % (1 << KIND_SHIFT) >> LEAD_SHIFT : 0;
	record->bytes = (const uint8_t *)(word_at(ring, ring->position) + 1 + lead);
	if (record->kind == KIND_SKIP_TO_START || record->size > RING_MAX_RECORD ||
	    footprint(record->size) > left_before_end(ring))
		return -EPROTO;
	ring->position += footprint(record->size);
	return 1;
}

int ring_read(struct ring *ring, struct ring_record *record)
{
	uint64_t position = ring->position;
	_Atomic uint32_t *place = word_at(ring, position);
	uint32_t word = atomic_load_explicit(place, memory_order_acquire);
	uint32_t kind = word >> KIND_SHIFT, size = word % (1 << KIND_SHIFT);

	if (!word)
		return 0;
	if (unlikely(!is_small_and_early(ring, size) || kind == KIND_SKIP_TO_START))
		return read_any(ring, record);
	*record = (struct ring_record){ kind, size, (const uint8_t *)(place + 1) };
	ring->position = position + footprint(size);
	return 1;
}

void ring_release(struct ring *ring)
{
	atomic_store_explicit(&ring->memory->released, ring->position, memory_order_release);
}
