/*
 * The host's addresses, which are the device's GID table, and its routes. An address keeps its
 * index for as long as it exists. All calls are made under the engine lock.
 */
#pragma once

#include "runtime/engine.h"
#include "wire/path.h"

enum { HOST_MAX_ADDRESSES = 128 };

struct host_address {
	union ibv_gid gid;
	unsigned ifindex; /* 0 in an empty entry */
	enum ibv_mtu mtu; /* the largest that the interface carries */

	/* The kernel's route to it, once that has been asked for; until the table is read again. */
	union ibv_gid route_source;
	uint8_t route_hop_limit;
};

/* Read the addresses again. When the table is first filled, the main IPv4 address gets index 0. */
int host_refresh(void);

/* Its task is deferred when the table has changed, or if it wants, whenever it has been read. */
struct host_observer {
	struct list node;
	struct task notice;
	bool wants_all;
};

/* Adding one again does nothing. */
void host_observe(struct host_observer *observer);

static inline unsigned host_scope(const struct host_address *address)
{
	return gid_is_link_local(&address->gid) ? address->ifindex : 0;
}

/* URCM_LINK=udp: even this host's addresses are reached over the wire. */
bool host_forces_wire(void);

/* NULL for an empty entry or one past the end. */
const struct host_address *host_address_at(unsigned index);

/*
 * The index of a local address, or -EADDRNOTAVAIL. A non-zero @scope narrows down a link-local
 * one. host_find() looks only at the table; host_adopt() also finds addresses that are new, and
 * enters any of 127.0.0.0/8.
 */
int host_find(const union ibv_gid *gid, unsigned scope);
int host_adopt(const union ibv_gid *gid, unsigned scope);

/*
 * Complete a path whose remote address is set, from the routing table: the local address unless
 * that is set too, the scope, the hop limit and the slot, which is SLOT_NOWHERE where a link
 * will serve. Sends nothing. Returns the routing error, such as -ENETUNREACH.
 */
int host_route(struct path *path, enum ibv_mtu *mtu);
