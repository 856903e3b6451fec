/*
 * The host's addresses, which are a port's GID table, and its routes. An address keeps its index
 * for as long as it exists. All calls hold the main lock.
 */
#pragma once

#include "runtime/shard.h"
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

/* The owner sets the first two. */
struct host {
	struct shard *shard; /* the main one */
	struct task notice;  /* is deferred whenever the table has been read */
	bool has_changed;    /* since the owner last cleared this */

	bool forces_wire; /* URCM_LINK=udp: even this host's addresses are reached over the wire */
	bool is_filled;
	struct host_address table[HOST_MAX_ADDRESSES];

	/* For host/monitor.c. */
	struct watch *monitor;
	int monitor_fd;
};

/* Read the addresses again. When the table is first filled, the main IPv4 address gets index 0. */
int host_refresh(struct host *host);

static inline unsigned host_scope(const struct host_address *address)
{
	return gid_is_link_local(&address->gid) ? address->ifindex : 0;
}

/* NULL for an empty entry or one past the end. */
const struct host_address *host_address_at(struct host *host, unsigned index);

/*
 * The index of a local address, or -EADDRNOTAVAIL. A non-zero @scope narrows down a link-local
 * one. host_find() looks only at the table; host_adopt() also finds addresses that are new, and
 * enters any of 127.0.0.0/8.
 */
int host_find(struct host *host, const union ibv_gid *gid, unsigned scope);
int host_adopt(struct host *host, const union ibv_gid *gid, unsigned scope);

/*
 * Complete a path whose remote address is set, from the routing table: the local address unless
 * that is set too, the scope, the hop limit and the peer, which is PEER_UNKNOWN where a link will
 * serve. Sends nothing. Returns the routing error, such as -ENETUNREACH.
 */
int host_route(struct host *host, struct path *path, enum ibv_mtu *mtu);
