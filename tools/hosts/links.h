/*
 * The hosts' interfaces, made by rtnetlink. Each network is a bridge in the namespace of init, and
 * a veth pair joins a port of it to each host. @inside is a socket in that host's namespace.
 */
#pragma once

#include <net/ethernet.h>

#include "host.h"

/* Jumbo frames give the devices the largest MTU that RoCE has. */
enum { LINK_MTU = 9000 };

struct mnl_socket;

/* One host's connection to one network. */
struct link {
	unsigned host, network;
};

/* Returns the host that has the address @mac, or else 0. */
unsigned link_owner(const uint8_t mac[ETH_ALEN]);

int link_port_index(struct link link);

/* In the namespace of init, before any other call. */
void links_make_bridges(struct cluster cluster);

/* In a host's new namespace. Returns its socket. */
struct mnl_socket *links_prepare_host(void);

/* The host's interface stays down until link_start(). That returns once frames can pass. */
void link_create(struct link link, int host_namespace);
void link_start(struct link link, struct mnl_socket *inside, struct cluster cluster);
void link_delete(struct link link);

/* The bridge passes nothing to or from a port that is blocked. The host keeps its carrier. */
void link_set_blocked(struct link link, bool is_blocked);

/* The bridge passes nothing between two isolated ports. Their hosts send no frame above the MTU. */
void link_set_isolated(struct link link, struct mnl_socket *inside, bool is_isolated);
