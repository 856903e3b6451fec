#include "rsocket/stream/protocol.h"

#include <byteswap.h>

#include "wire/bytes.h"

enum {
	HELLO_VERSION = 1,
	FLAG_BIG_ENDIAN = 1,
	FLAG_HAS_MAP = 2,
	FLAG_MARKS_END = 0x80, /* our own, which librdmacm ignores */
	OUR_BYTE_ORDER = __BYTE_ORDER == __BIG_ENDIAN ? FLAG_BIG_ENDIAN : 0,
	/* Above this, a count of map slots is stated in units of 256. */
	LITERAL_SLOTS = 128,
	SLOT_UNIT = 256,
};

static uint8_t slots_code(uint32_t count)
{
	if (count < SLOT_UNIT)
		return MIN(count, LITERAL_SLOTS);
	return MIN(LITERAL_SLOTS + count / SLOT_UNIT, UINT8_MAX);
}

static uint32_t slots_of(uint8_t code)
{
	return code <= LITERAL_SLOTS ? code : (code - LITERAL_SLOTS) * SLOT_UNIT;
}

uint32_t map_slots_within(uint32_t count)
{
	return slots_of(slots_code(count));
}

static void put_target(uint8_t *out, const struct target *target)
{
	put_be(&out[0], 8, target->address);
	put_be(&out[8], 4, target->key);
	put_be(&out[12], 4, target->length);
}

static struct target get_target(const uint8_t *in)
{
	return (struct target){ get_be(&in[0], 8), get_be(&in[8], 4), get_be(&in[12], 4) };
}

void hello_encode(const struct hello *hello, uint8_t out[HELLO_SIZE])
{
	out[0] = HELLO_VERSION;
	out[1] = OUR_BYTE_ORDER | FLAG_HAS_MAP | (hello->marks_end ? FLAG_MARKS_END : 0);
	put_be(&out[2], 2, hello->credits);
	put_be(&out[4], 4, slots_code(hello->map_slots));
	put_target(&out[8], &hello->slots);
	put_target(&out[24], &hello->buffer);
}

bool hello_decode(struct hello *hello, const uint8_t *in, size_t size)
{
	if (size < HELLO_SIZE || in[0] != HELLO_VERSION)
		return false;
	*hello = (struct hello){ .swaps_bytes = (in[1] & FLAG_BIG_ENDIAN) != OUR_BYTE_ORDER,
				 .marks_end = in[1] & FLAG_MARKS_END,
				 .credits = get_be(&in[2], 2),
				 .map_slots = in[1] & FLAG_HAS_MAP ? slots_of(in[7]) : 0,
				 .slots = get_target(&in[8]),
				 .buffer = get_target(&in[24]) };
	return hello->slots.length != 0;
}

struct target target_for(struct target target, bool swaps_bytes)
{
	return swaps_bytes ? (struct target){ bswap_64(target.address), bswap_32(target.key),
					      bswap_32(target.length) }
			   : target;
}
