/* Reading the network interfaces and their addresses from the kernel. Nothing here keeps state. */
#pragma once

#include <ifaddrs.h>
#include <net/ethernet.h>
#include <net/if.h>

#include "wire/gid.h"

struct interface {
	char name[IF_NAMESIZE];
	unsigned index; /* 0 if there is no such interface */
	bool is_up, has_carrier, is_loopback;
	int mtu_bytes;
	enum ibv_mtu mtu;      /* the largest path MTU that it carries */
	struct ether_addr mac; /* zero if it has none */
};

struct host_address {
	union ibv_gid gid;
	unsigned ifindex;
	uint8_t host_bits; /* that follow its subnet's prefix */
	enum ibv_mtu mtu;  /* the interface's */
	bool is_external;  /* the interface has a carrier, and is not lo */

	/* The kernel's route to it, once that has been asked for; until the table is read again. */
	union ibv_gid route_source;
	uint8_t route_hop_limit;
};

/* How good an address is as the one that a device offers first. Lower is better. */
enum address_rank { RANK_IPV4, RANK_IPV6, RANK_LINK_LOCAL, RANK_COUNT };

static inline enum address_rank address_rank(const union ibv_gid *gid)
{
	if (gid_is_link_local(gid))
		return RANK_LINK_LOCAL;
	return gid_is_ipv4(gid) ? RANK_IPV4 : RANK_IPV6;
}

/* The largest path MTU whose packets fit in an IP MTU of @bytes. */
enum ibv_mtu mtu_within(int bytes);

/* The interfaces and addresses at one moment. */
struct snapshot {
	struct ifaddrs *list;
	int fd; /* a socket, for ioctls */
};

/* Needs netlink, and warns once if that is unavailable. */
int snapshot_take(struct snapshot *snapshot);
void snapshot_free(struct snapshot *snapshot);

struct interface snapshot_interface(const struct snapshot *snapshot, const char *name);

/* The MTU of the interface that has the address @gid, or 0 if none has it. */
int snapshot_mtu_bytes(const struct snapshot *snapshot, const union ibv_gid *gid);

/*
 * Of the interfaces that have a carrier and an address: the one with the default route, else the
 * first with an address of the best rank. It is lo only if there is no other. Needs the control
 * lock.
 */
struct interface snapshot_main_interface(const struct snapshot *snapshot);

/* Addresses beyond the limit are ignored, except for 127.0.0.1 and ::1. */
enum { ADDRESS_LIMIT = 128, HOST_MAX_ADDRESSES = ADDRESS_LIMIT + 2 };

/*
 * Fill in up to HOST_MAX_ADDRESSES, and return how many. They are ordered by rank. Within a rank,
 * those of the interface named @first lead, and those that are not external come last.
 */
unsigned snapshot_addresses(const struct snapshot *snapshot, const char *first,
			    struct host_address *addresses);
