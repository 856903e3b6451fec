/*
 * The host's addresses, its routes, and the NICs that serve them. All calls hold the control lock.
 */
#pragma once

#include "host/nic.h"
#include "runtime/shard.h"
#include "wire/path.h"

extern struct host {
	struct task notice; /* the owner sets it; it is deferred whenever the table has been read */
	bool has_changed;   /* an address or a NIC has, since the owner last cleared this */

	bool forces_wire; /* URCM_LINK=udp: even this host's addresses are reached over the wire */
	bool is_filled;
	unsigned address_count;
	struct host_address table[HOST_MAX_ADDRESSES];

	unsigned nic_count;
	struct nic nics[MAX_NICS];
} host;

/* Name the NICs, as URCM_NIC says. This comes before any other call, and needs no lock. */
void host_name_nics(void);

/* Read the interfaces and addresses again. An address's index may change. */
int host_refresh(void);

/* The same, unless they have been read. */
void host_fill(void);

/* Make @nic suffer @fault. The program gets its events when the control lock is released. */
void host_inject(struct nic *nic, enum nic_fault fault);

static inline unsigned host_scope(const struct host_address *address)
{
	return gid_is_link_local(&address->gid) ? address->ifindex : 0;
}

/* NULL past the last address. */
const struct host_address *host_address_at(unsigned index);

/*
 * The index of a local address, or -EADDRNOTAVAIL. A non-zero @scope narrows down a link-local
 * one, and the entry of 127.0.0.1 stands for all of 127.0.0.0/8. host_find() looks only at the
 * table; host_adopt() also finds addresses that are new.
 */
int host_find(const union ibv_gid *gid, unsigned scope);
int host_adopt(const union ibv_gid *gid, unsigned scope);

/* Whether the interface @ifindex has the address. */
bool host_has_on(const union ibv_gid *gid, unsigned ifindex);

/*
 * The NIC that serves a local address, or NULL. Loopback addresses belong to the NIC of lo, or else
 * to the first.
 */
struct nic *host_nic_of(const union ibv_gid *gid, unsigned scope);

/* For a local address on InfiniBand, the one that its port stands on. On Ethernet, itself. */
union ibv_gid host_port_address(const union ibv_gid *gid, unsigned scope);

/* The index by which an address vector on @nic names a local address, or -EADDRNOTAVAIL. */
int host_gid_index(struct nic *nic, const union ibv_gid *gid, unsigned scope, bool is_v1);

/*
 * Complete a path whose remote address is set, from the routing table: the local address unless
 * that is set too, the scope, the hop limit and the peer, which is PEER_UNKNOWN where a link will
 * serve. Sends nothing. Returns the routing error, such as -ENETUNREACH.
 */
int host_route(struct path *path, enum ibv_mtu *mtu);
