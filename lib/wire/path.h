/* Where a packet goes to or came from, and the slots that tell one host's processes apart. */
#pragma once

#include "wire/gid.h"

/*
 * Each process holds one or more slots, unique in its network namespace. They are the top 12 bits
 * of its QP numbers and communication ids. Its first one, the home slot, stands for the process.
 */
enum {
	SLOT_OTHER_HOST = 0, /* no process holds these two */
	SLOT_NOWHERE = 0xfff,
	SLOT_COUNT = 0x1000,
	QPN_INDEX_BITS = 12,
	COMM_ID_INDEX_BITS = 20,
};

/* As seen from this process, whichever way the packet travels. Links carry it, so it has no pad. */
struct path {
	union ibv_gid local, remote;
	uint32_t scope; /* the interface, if the addresses are link-local; else 0 */
	uint32_t flow_label;
	uint32_t reserved;
	uint16_t slot; /* of the remote process */
	uint8_t traffic_class;
	uint8_t hop_limit;
};

static inline bool slot_is_process(unsigned slot)
{
	return slot > SLOT_OTHER_HOST && slot < SLOT_NOWHERE;
}

static inline uint16_t slot_of_qpn(uint32_t qpn)
{
	return (qpn >> QPN_INDEX_BITS) % SLOT_COUNT;
}

/* Make it as the other end sees it, if this one is in @slot. */
static inline void path_reverse(struct path *path, uint16_t slot)
{
	union ibv_gid local = path->local;

	path->local = path->remote;
	path->remote = local;
	path->slot = slot;
}

/* Peers are processes on this host, and addresses elsewhere. */
static inline bool path_same_peer(const struct path *a, const struct path *b)
{
	return a->slot == b->slot &&
	       (a->slot != SLOT_OTHER_HOST || gid_equal(&a->remote, &b->remote));
}
