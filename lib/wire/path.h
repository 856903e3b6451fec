/* Where a packet goes to or came from. */
#pragma once

#include "wire/gid.h"

/* The processes of this host share its addresses, so each has a number between these two. */
enum { PEER_OTHER_HOST = 0, PEER_UNKNOWN = 0xfff };

/* As this process sees it, in either direction. It goes in shared memory, so it has no padding. */
struct path {
	union ibv_gid local, remote;
	uint32_t scope; /* the interface, if the addresses are link-local; else 0 */
	uint32_t flow_label : 24;
	uint32_t marks : 8; /* the enum packet_mark that each packet on the path is sent with */
	uint32_t
		capture_id; /* of a packet from a link: the capture that its sender has put it in */
	uint16_t peer;	    /* the process at the other end */
	uint8_t traffic_class;
	uint8_t hop_limit;
};

/* The low two bits of a traffic class are for ECN. Both are set in a packet that met congestion. */
enum { ECN_MASK = 3, ECN_CONGESTION = 3 };

/* A path on which every packet is lost, as it is to a LID that no port has. */
#define PATH_TO_NOWHERE ((struct path){ .peer = PEER_OTHER_HOST })

/* Turn it into the path that the other end sees, which knows this end as @peer. */
static inline void path_reverse(struct path *path, uint16_t peer)
{
	union ibv_gid local = path->local;

	path->local = path->remote;
	path->remote = local;
	path->peer = peer;
}

/* Peers are processes on this host, and addresses elsewhere. */
static inline bool path_same_peer(const struct path *a, const struct path *b)
{
	return a->peer == b->peer &&
	       (a->peer != PEER_OTHER_HOST || gid_equal(&a->remote, &b->remote));
}

static inline bool path_same_ends(const struct path *a, const struct path *b)
{
	return gid_equal(&a->local, &b->local) && gid_equal(&a->remote, &b->remote);
}

/* Whether packets of one size get the same IP header on both. */
static inline bool path_same_ip_header(const struct path *a, const struct path *b)
{
	return path_same_ends(a, b) && a->scope == b->scope &&
	       a->traffic_class == b->traffic_class && a->hop_limit == b->hop_limit;
}
