/*
 * The 40 bytes that precede a datagram in its receive buffer. On RoCEv2 they are the IPv6 header,
 * or 20 zero bytes and the IPv4 header.
 */
#pragma once

#include "wire/path.h"

enum { GRH_SIZE = 40, IPV4_SIZE = 20 };

static inline bool grh_is_ipv4(const struct path *path)
{
	return gid_is_ipv4(&path->local) && gid_is_ipv4(&path->remote);
}

/* Of an even number of bytes, up to 128 KiB, and of @sum. */
uint16_t internet_checksum(const uint8_t *bytes, size_t size, uint32_t sum);

/* Describe a packet of @packet_size bytes, from BTH to pad, that arrived by @from. */
void grh_encode(const struct path *from, size_t packet_size, uint8_t out[GRH_SIZE]);

/* Sets the addresses, flow label, traffic class and hop limit. False if @in is neither form. */
bool grh_decode(struct path *from, const uint8_t in[GRH_SIZE]);
