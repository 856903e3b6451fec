#include "rsocket/protocol.h"

#include <byteswap.h>

#include "wire/bytes.h"

enum {
	HELLO_VERSION = 1,
	FLAG_BIG_ENDIAN = 1,
	FLAG_HAS_MAP = 2,
	OUR_BYTE_ORDER = __BYTE_ORDER == __BIG_ENDIAN ? FLAG_BIG_ENDIAN : 0,
	/* Above this, a count of map slots is stated in units of 256. */
	LITERAL_SLOTS = 128,
	SLOT_UNIT = 256,

	UDP_TAG = 0x55555555,
	UDP_CONTROL = 7,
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
	out[1] = OUR_BYTE_ORDER | FLAG_HAS_MAP;
	put_be(&out[2], 2, hello->credits);
	put_be(&out[4], 4, slots_code(hello->map_slots));
	put_target(&out[8], &hello->slots);
	put_target(&out[24], &hello->buffer);
}

bool hello_decode(struct hello *hello, const uint8_t *in, size_t size)
{
	if (size < HELLO_SIZE || in[0] != HELLO_VERSION)
		return false;
	*hello = (struct hello){ .is_foreign = (in[1] & FLAG_BIG_ENDIAN) != OUR_BYTE_ORDER,
				 .credits = get_be(&in[2], 2),
				 .map_slots = in[1] & FLAG_HAS_MAP ? slots_of(in[7]) : 0,
				 .slots = get_target(&in[8]),
				 .buffer = get_target(&in[24]) };
	return hello->slots.length != 0;
}

struct target target_for(struct target target, bool is_foreign)
{
	return is_foreign ? (struct target){ bswap_64(target.address), bswap_32(target.key),
					     bswap_32(target.length) }
			  : target;
}

/* Datagrams */

static size_t ip_size(unsigned version)
{
	return version == 4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

/* It ends the header. */
static size_t put_ip(uint8_t *out, size_t offset, const union ibv_gid *gid)
{
	size_t size = ip_size(gid_is_ipv4(gid) ? 4 : 6);

	memcpy(&out[offset], &gid->raw[sizeof(*gid) - size], size);
	return offset + size;
}

size_t udp_header_encode(const struct datagram_header *header, uint8_t *out)
{
	union ibv_gid gid = address_gid(&header->source.any);

	put_be(&out[0], 4, UDP_TAG);
	out[4] = gid_is_ipv4(&gid) ? 4 : 6;
	out[5] = header->is_control ? UDP_CONTROL : 0;
	out[6] = put_ip(out, 12, &gid);
	out[7] = 0;
	put_be(&out[8], 4, header->qpn);
	return out[6];
}

/* The address in it is of no use: the kernel says where the datagram came from. */
size_t udp_header_decode(struct datagram_header *header, const uint8_t *in, size_t size)
{
	if (size < 12 || get_be(in, 4) != UDP_TAG || (in[4] != 4 && in[4] != 6) ||
	    in[6] != 12 + ip_size(in[4]) || size < in[6])
		return 0;
	header->is_control = in[5] != 0;
	header->qpn = get_be(&in[9], 3);
	return in[6];
}

/* An IPv6 address follows four bytes of flow information. */
static size_t ud_ip_offset(unsigned version)
{
	return version == 4 ? 4 : 8;
}

size_t ud_header_encode(const union address *source, uint8_t *out)
{
	union ibv_gid gid = address_gid(&source->any);

	out[0] = gid_is_ipv4(&gid) ? 4 : 6;
	put_be(&out[2], 2, address_port(&source->any));
	put_be(&out[4], 4, 0);
	out[1] = put_ip(out, ud_ip_offset(out[0]), &gid);
	return out[1];
}

size_t ud_header_decode(union address *source, const uint8_t *in, size_t size)
{
	union ibv_gid gid;

	if (size < 2 || (in[0] != 4 && in[0] != 6) ||
	    in[1] != ud_ip_offset(in[0]) + ip_size(in[0]) || size < in[1])
		return 0;
	if (in[0] == 4)
		gid = gid_from_ipv4(&in[ud_ip_offset(4)]);
	else
		memcpy(&gid, &in[ud_ip_offset(6)], sizeof(gid));
	*source = address_from_ip(&gid, 0, get_be(&in[2], 2));
	return in[1];
}
