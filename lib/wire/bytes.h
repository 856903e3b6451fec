/* Big-endian integers at any alignment. */
#pragma once

#include <endian.h>
#include <stdint.h>
#include <string.h>

/* @size is 1 to 8 bytes. */
static inline uint64_t get_be(const uint8_t *in, size_t size)
{
	uint64_t value = 0;

	memcpy((uint8_t *)&value + sizeof(value) - size, in, size);
	return be64toh(value);
}

static inline void put_be(uint8_t *out, size_t size, uint64_t value)
{
	value = htobe64(value);
	memcpy(out, (uint8_t *)&value + sizeof(value) - size, size);
}
