/* Copying into or out of memory that another core has just used. */
#pragma once

#include <stdint.h>

#include "base/util.h"

/* Returns the end of what it wrote, as mempcpy() does. */
void *copy_between_cores(void *to, const void *from, size_t size);

/* For what another core has just written. The bytes land in no particular order. */
void copy_from_afar(uint8_t *to, const uint8_t *from, size_t size);

/*
 * Writing for one other core to read. Where the two share no cache, going past ours can be twice as
 * fast, and where they do, half as fast. Threads move, so both ways are timed. Starts out zero.
 */
struct copier {
	uint32_t cached_cost, streamed_cost; /* in nanoseconds for 64 KiB */
	unsigned count;
};

/* Bytes to fill, and what to copy large pieces there with, which may be NULL. */
struct room {
	uint8_t *bytes;
	struct copier *copier;
};

/* With NULL it is copy_between_cores(). */
void *copier_copy(struct copier *copier, void *to, const void *from, size_t size);
