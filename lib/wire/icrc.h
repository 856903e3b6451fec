/* RoCEv2's invariant CRC, which covers the IP and UDP headers as well as the packet. */
#pragma once

#include "base/util.h"
#include "wire/gid.h"
#include "wire/packet.h"

/* A real device takes all of port 4791, so our own CM uses this one beside it. */
enum { OWN_CM_PORT = 24791 };

enum { ROCE_PORT = 4791, ICRC_SIZE = 4, UDP_HEADER_SIZE = 8 };

/* The CRC is fastest for a packet that starts ICRC_LEAD bytes after an aligned address. */
enum { ICRC_ALIGN = 16, ICRC_LEAD = ICRC_ALIGN - BTH_SIZE };

/* The fields of those headers that a UDP socket reveals. */
struct udp_ends {
	union ibv_gid src, dst;
	uint16_t src_port;
	uint16_t identification; /* IPv4's, if it is known */
};

/*
 * The packets of one datagram, to which the kernel gives consecutive IPv4 identifications. Each
 * call below is for the next packet. The caller sets @ends for the first one, and zeroes the rest.
 */
struct icrc_series {
	struct udp_ends ends;
	size_t size;	      /* of the previous packet */
	uint32_t headers_crc; /* of its IP and UDP headers */
};

/* Put the ICRC after the @size bytes of @packet, which has a BTH and is to be sent with DF set. */
void icrc_append(struct icrc_series *series, uint8_t *packet, size_t size);

/*
 * Check the ICRC that follows the packet. A socket does not reveal the IPv4 identification or DF,
 * so any values of those are accepted. That leaves 15 bits of the check on IPv4.
 */
bool icrc_is_right(struct icrc_series *series, const uint8_t *packet, size_t size);

enum { ICRC_MAX_PACKET = 4096 + 64 };
