/*
 * A CRC is linear: changing some bits of the input changes the result by an amount that depends
 * only on those bits, and on their distance from the end. That lets a packet be read in one pass,
 * just as it is, and be checked without knowing all of its IP header.
 */
#include "wire/icrc.h"

#include <libdeflate.h>
#include <stdalign.h>

#include "wire/bytes.h"

enum { LINK_HEADER = 8, IPV4_HEADER = 20, IPV6_HEADER = 40, IPV4_DF = 0x40 };
enum { IPV4_ID_OFFSET = 4, BTH_CONGESTION_OFFSET = 4 };

/* A CRC is a polynomial modulo this one, with x^0 in the top bit. */
#define POLYNOMIAL UINT32_C(0xedb88320)
#define ONE UINT32_C(0x80000000)

static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= a & ONE ? b : 0;
		b = b >> 1 ^ (b & 1 ? POLYNOMIAL : 0);
	}
	return product;
}

/* Undo the effect on @crc of @word_count 32-bit words of zeros. */
static uint32_t rewind_words(uint32_t crc, size_t word_count)
{
	/* Entry i is x^(-32 * 2^i), and so the square of the one before. */
	static const uint32_t factors[] = { 0x5b358fd3, 0x2e9bb40b, 0x12a59a49, 0x8df9403d,
					    0x5139de12, 0xba340226, 0x29c45641, 0x12fbc105,
					    0xecd30c55, 0x3755ebd8, 0x24ee460c };

	_Static_assert(IPV4_HEADER + UDP_HEADER_SIZE + ICRC_MAX_PACKET < 4 << ARRAY_SIZE(factors),
		       "each bit of a count has a factor");
	for (size_t i = 0; word_count; i++, word_count /= 2)
		if (word_count % 2)
			crc = multiply(crc, factors[i]);
	return crc;
}

/* @out is filled with ones, which the fields that a router may change keep. */
static size_t put_masked_headers(const struct udp_ends *ends, size_t size, uint8_t *out)
{
	size_t udp_size = UDP_HEADER_SIZE + size + ICRC_SIZE;
	uint8_t *ip = out + LINK_HEADER, *udp;

	if (gid_is_ipv4(&ends->dst)) {
		ip[0] = 0x45;
		put_be(&ip[2], 2, IPV4_HEADER + udp_size);
		put_be(&ip[IPV4_ID_OFFSET], 2, ends->identification);
		put_be(&ip[6], 2, IPV4_DF << 8);
		ip[9] = IPPROTO_UDP;
		memcpy(&ip[12], &ends->src.raw[GID_IPV4_OFFSET], 4);
		memcpy(&ip[16], &ends->dst.raw[GID_IPV4_OFFSET], 4);
		udp = ip + IPV4_HEADER;
	} else {
		ip[0] = 0x6f;
		put_be(&ip[4], 2, udp_size);
		ip[6] = IPPROTO_UDP;
		memcpy(&ip[8], &ends->src, sizeof(ends->src));
		memcpy(&ip[24], &ends->dst, sizeof(ends->dst));
		udp = ip + IPV6_HEADER;
	}
	put_be(&udp[0], 2, ends->src_port);
	put_be(&udp[2], 2, ROCE_PORT);
	put_be(&udp[4], 2, udp_size);
	return udp + UDP_HEADER_SIZE - out;
}

/* Most packets have the headers of the one before, but for the next identification. */
static uint32_t next_headers_crc(struct icrc_series *series, size_t size)
{
	/* Entry i is how the CRC changes when the identification's lowest i + 1 bits flip. */
	static const uint32_t carries[] = { 0x9b73ead4, 0x76e5393d, 0x76b998ae,
					    0x7600db88, 0x77725dc4, 0x7597515c };
	unsigned low_bits = series->ends.identification % (1U << ARRAY_SIZE(carries));

	if (size != series->size || !low_bits) {
		alignas(ICRC_ALIGN) uint8_t headers[LINK_HEADER + IPV6_HEADER + UDP_HEADER_SIZE];

		memset(headers, 0xff, sizeof(headers));
		series->headers_crc = libdeflate_crc32(
			0, headers, put_masked_headers(&series->ends, size, headers));
		series->size = size;
	} else if (gid_is_ipv4(&series->ends.dst)) {
		series->headers_crc ^= carries[__builtin_ctz(low_bits)];
	}
	series->ends.identification++;
	return series->headers_crc;
}

/*
 * The ICRC takes the BTH's congestion byte to be all ones. That byte begins the second word, so
 * setting its bits has the effect of changing the CRC of the headers by them, one word earlier.
 */
static uint32_t compute(struct icrc_series *series, const uint8_t *packet, size_t size)
{
	const uint32_t all_ones = 0x0f6a70d9; /* rewind_words(0xff, 1) */
	uint32_t masking = all_ones ^ rewind_words(packet[BTH_CONGESTION_OFFSET], 1);

	return libdeflate_crc32(next_headers_crc(series, size) ^ masking, packet, size);
}

void icrc_append(struct icrc_series *series, uint8_t *packet, size_t size)
{
	memcpy(packet + size, &(uint32_t){ htole32(compute(series, packet, size)) }, ICRC_SIZE);
}

/*
 * Dividing the difference from the expected CRC by the distance to the identification gives the
 * change to that field and the flags that would explain it. The ICRC is accepted if only the
 * identification and DF would change.
 */
bool icrc_is_right(struct icrc_series *series, const uint8_t *packet, size_t size)
{
	uint32_t difference;

	if (size < BTH_SIZE || size > ICRC_MAX_PACKET || size % 4)
		return false;
	memcpy(&difference, packet + size, ICRC_SIZE);
	difference = le32toh(difference) ^ compute(series, packet, size);
	if (!difference || !gid_is_ipv4(&series->ends.dst))
		return !difference;
	difference = rewind_words(difference,
				  (IPV4_HEADER - IPV4_ID_OFFSET + UDP_HEADER_SIZE + size) / 4);
	return (difference >> 16 & ~IPV4_DF) == 0;
}
