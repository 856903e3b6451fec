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

/* The checksum of @size bytes, starting from @sum. @size is even and at most 128 KiB. */
uint16_t internet_checksum(const uint8_t *bytes, size_t size, uint32_t sum);

/* Write the header for a packet that arrived by @from. @packet_size counts from BTH to pad. */
void grh_encode(const struct path *from, size_t packet_size, uint8_t out[GRH_SIZE]);

/* The same for a true GRH, as InfiniBand and RoCE v1 have. @from has GIDs for addresses. */
void grh_encode_infiniband(const struct path *from, size_t packet_size, uint8_t out[GRH_SIZE]);

/*
 * Sets the addresses, flow label, traffic class and hop limit, and MARK_ROCE_V1 for a true GRH.
 * Returns false if @in has none of the forms.
 */
bool grh_decode(struct path *from, const uint8_t in[GRH_SIZE]);
