/* Big-endian integers of 1 to 8 bytes, at any alignment. */
#pragma once

#include <endian.h>
#include <stdint.h>
#include <string.h>

/* Byte by byte, because loading a word that was only partly stored stalls the processor. */
static inline uint64_t get_be(const uint8_t *in, size_t size)
{
	uint64_t value = 0;

#pragma GCC unroll 8
	for (size_t i = 0; i < size; i++)
		value = value << 8 | in[i];
	return value;
}

static inline void put_be(uint8_t *out, size_t size, uint64_t value)
{
	value = htobe64(value);
	memcpy(out, (uint8_t *)&value + sizeof(value) - size, size);
}
