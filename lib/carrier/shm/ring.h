/*
 * A ring of records in shared memory, with one writer and one reader, neither of which trusts the
 * other. The reader watches the place of the next record, so a short one costs one cache line.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "base/util.h"

enum { RING_SIZE = 1 << 20, RING_ALIGN = 64, RING_MAX_RECORD = 68 << 10 };

/* Starts out zero. */
struct ring_memory {
	alignas(RING_ALIGN) _Atomic uint64_t released; /* the position up to which all is read */
	alignas(RING_ALIGN) uint8_t data[RING_SIZE];
};

/* One end. Positions count bytes, and do not wrap. */
struct ring {
	struct ring_memory *memory; /* a reader that has none yet finds no records */
	uint64_t position;

	/* The writer's. */
	uint64_t released; /* as of its latest look */
	uint64_t cleared;  /* each line from the position up to here begins with zero */
	uint32_t lead;	   /* of the record that is reserved */
	bool is_reserved;
	bool is_lean;	/* the owner sets this, to keep to the ring's first 160 KiB */
	bool is_spread; /* more than the first 55 KiB has been used since the owner cleared this */
};

struct ring_record {
	unsigned kind; /* 1 to 254; the ring gives it no meaning */
	uint32_t size;
	const uint8_t *bytes; /* still in shared memory */
};

/* Whether a record of @size fits, with @spare bytes left over. */
bool ring_has_room(struct ring *ring, uint32_t size, uint32_t spare);

/*
 * Where to write a record that fits, which ring_commit() then shows to the reader. If it is large,
 * its byte at offset @body begins a cache line, which is where copying is fastest. It need not be
 * committed.
 */
uint8_t *ring_reserve(struct ring *ring, uint32_t size, uint32_t body);
void ring_commit(struct ring *ring, unsigned kind, uint32_t size);

/* Whether the reader has released all before @position. */
bool ring_is_released(const struct ring *ring, uint64_t position);

bool ring_has_records(const struct ring *ring);

/* Start to fetch later records. Only a reader that is behind gains by this. */
void ring_read_ahead(const struct ring *ring);

/* Returns 1 with the next record, 0 if there is none, and -EPROTO if the ring is corrupt. */
int ring_read(struct ring *ring, struct ring_record *record);

/* Let the writer reuse all that has been read. */
void ring_release(struct ring *ring);
