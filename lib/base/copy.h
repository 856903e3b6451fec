/* Copying into or out of memory that another core has just used. */
#pragma once

#include <stdint.h>

#include "base/util.h"

/* For what another core has just written. The bytes land in no particular order. */
void copy_from_other_core(uint8_t *to, const uint8_t *from, size_t size);

enum copy_way { COPY_IN_PIECES, COPY_WHOLE, COPY_PAST_CACHE, COPY_WAY_COUNT };

/*
 * Writing for one other core to read. The fastest way can be twice as fast as another, and depends
 * on the processor and on whether the two cores share a cache. Threads move, so all ways are timed
 * now and then. Starts out zero.
 */
struct copier {
	uint32_t costs[COPY_WAY_COUNT]; /* in nanoseconds for 64 KiB; 0 until it is tried */
	unsigned count;
};

/* Bytes to fill, and what to copy large pieces there with, which may be NULL. */
struct room {
	uint8_t *bytes;
	struct copier *copier;
};

/* Returns the end of what it wrote, as mempcpy() does. With NULL it copies in pieces. */
void *copier_copy(struct copier *copier, void *to, const void *from, size_t size);
