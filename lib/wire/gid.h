/* On RoCEv2 a GID is an IP address, with IPv4 written as ::ffff:a.b.c.d. */
#pragma once

#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdbool.h>

enum { GID_IPV4_OFFSET = 12 };

static inline bool gid_equal(const union ibv_gid *a, const union ibv_gid *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

/* A key for a table. */
static inline uint64_t gid_hash(const union ibv_gid *gid)
{
	return be64toh(gid->global.subnet_prefix ^ gid->global.interface_id);
}

/* @address is four bytes in network order. */
static inline union ibv_gid gid_from_ipv4(const void *address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	memcpy(&gid.raw[GID_IPV4_OFFSET], address, 4);
	return gid;
}

static inline bool gid_is_ipv4(const union ibv_gid *gid)
{
	return gid->global.subnet_prefix == 0 && be64toh(gid->global.interface_id) >> 32 == 0xffff;
}

/* :: or 0.0.0.0 */
static inline bool gid_is_any(const union ibv_gid *gid)
{
	uint64_t low = be64toh(gid->global.interface_id);

	return gid->global.subnet_prefix == 0 && (low == 0 || low == UINT64_C(0xffff) << 32);
}

static inline bool gid_is_loopback(const union ibv_gid *gid)
{
	if (gid_is_ipv4(gid))
		return gid->raw[GID_IPV4_OFFSET] == IN_LOOPBACKNET;
	return gid->global.subnet_prefix == 0 && be64toh(gid->global.interface_id) == 1;
}

static inline bool gid_is_multicast(const union ibv_gid *gid)
{
	return gid_is_ipv4(gid) ? gid->raw[GID_IPV4_OFFSET] >> 4 == 0xe : gid->raw[0] == 0xff;
}

/* A link-local address is meaningful only together with an interface, its scope. */
static inline bool gid_is_link_local(const union ibv_gid *gid)
{
	return gid->raw[0] == 0xfe && (gid->raw[1] & 0xc0) == 0x80;
}

/* True for a link-local address, and for an IPv6 group whose scope is at most a link. */
static inline bool gid_needs_scope(const union ibv_gid *gid)
{
	return gid_is_link_local(gid) || (gid->raw[0] == 0xff && (gid->raw[1] & 0xf) <= 2);
}

struct gid_text {
	char text[INET6_ADDRSTRLEN];
};

/* For use as an argument: printf("%s", gid_text(gid).text). */
static inline struct gid_text gid_text(const union ibv_gid *gid)
{
	struct gid_text out;

	if (gid_is_ipv4(gid))
		inet_ntop(AF_INET, &gid->raw[GID_IPV4_OFFSET], out.text, sizeof(out.text));
	else
		inet_ntop(AF_INET6, gid->raw, out.text, sizeof(out.text));
	return out;
}
