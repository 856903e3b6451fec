/* The wire format of a stream. No state and no I/O. See docs/sockets.md. */
#pragma once

#include "base/util.h"

/* A buffer that the peer may write to. It is stored in the byte order of the side that reads it. */
struct target {
	uint64_t address;
	uint32_t key, length;
};

/* A buffer that riowrite() reaches at @offset. */
struct mapped_target {
	uint64_t offset;
	struct target target;
};

enum { HELLO_SIZE = 40, TARGET_SLOTS = 2 };

/* The private data of a request or a reply. */
struct hello {
	bool swaps_bytes; /* the sender has the other byte order */
	bool marks_end;	  /* the sender always ends its data with a control message */
	uint16_t credits;
	uint32_t map_slots;
	struct target slots; /* length is their count; the map follows them */
	struct target buffer;
};

void hello_encode(const struct hello *hello, uint8_t out[HELLO_SIZE]);

/* Returns false for another version, or for a hello that has no slot for our offers. */
bool hello_decode(struct hello *hello, const uint8_t *in, size_t size);

/* The largest number of map slots, up to @count, that a hello can state. */
uint32_t map_slots_within(uint32_t count);

struct target target_for(struct target target, bool swaps_bytes);

/* A message is the immediate data of a WRITE: a kind, and a value. */
enum message_kind {
	MESSAGE_DATA = 0,
	MESSAGE_RESERVED = 2,
	MESSAGE_CREDITS = 4,
	MESSAGE_MAP = 6,
	MESSAGE_CONTROL = 7
};
enum {
	CONTROL_DISCONNECT = 0,
	CONTROL_NO_MORE_DATA = 2,
	CONTROL_RESET = 0x100, /* our own, which librdmacm ignores */
};
enum { MESSAGE_VALUE_BITS = 29, MESSAGE_VALUE_MASK = (1 << MESSAGE_VALUE_BITS) - 1 };

static inline uint32_t message_make(enum message_kind kind, uint32_t value)
{
	return (uint32_t)kind << MESSAGE_VALUE_BITS | value;
}
