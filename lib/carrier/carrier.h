/*
 * The one interface between the protocol and whatever carries its packets: a link in shared memory
 * to this host, and UDP to any other. A tap may wrap both, to watch or disturb the traffic. Every
 * call holds the lock of the endpoint's shard.
 */
#pragma once

#include "base/copy.h"
#include "base/table.h"
#include "base/task.h"
#include "carrier/drops.h"
#include "wire/packet.h"

struct link;
struct shard;

/* What the carriers know of a QP, or of another sender. Its owner sets the first three members. */
struct endpoint {
	const struct carrier *carriers; /* the two that it uses, by enum carrier_kind */
	struct shard *shard;
	struct task resume; /* runs when a carrier that was full has room again */

	/* For carrier/shm: the link of the latest packet. See shm_known_link(). */
	struct known_link {
		struct link *link;
		uint32_t qpn, closed_links;
		/* The QP state for which verbs/short_cut.c is open. A change of link clears it. */
		uint8_t short_cut_state;
	} known;

	/* For carrier/shm, to tell whether an answer may still come. */
	struct answer_wait {
		uint64_t sent_until; /* where the latest record ends in the ring */
		uint64_t psn;	     /* the rest are from when that was first found unanswered */
		uint32_t peer_round;
		bool has_begun;
		/* Once the peer has had its turn, any answer lies before this position. */
		uint64_t read_until;
	} wait;

	/* Only a QP has the rest. */
	struct table_node by_number;
	/*
	 * A short cut past carrier.receive, for a packet in a link. Returns false, having done
	 * nothing, unless it is from the QP's peer, valid, and of the commonest kinds.
	 */
	bool (*receive_usual)(struct endpoint *qp, const struct link *link, const uint8_t *bytes,
			      uint32_t size);
	const struct path *path;
	const _Atomic bool *is_port_down; /* urcm inject sets this and the next */
	bool is_cut;
	uint32_t drops[DROP_REASON_COUNT];
};

/* A packet on its way out. The sender sets the first three members, and the carrier the rest. */
struct outgoing {
	const struct path *to;
	const struct packet *packet;
	size_t size; /* from the BTH to the pad */
	struct room room;
	struct link *link;
};

struct carrier {
	/*
	 * Set out->room, for the sender to write the packet in. Returns -EAGAIN if the carrier is
	 * full, and the endpoint's resume task then runs once it is not. After any other error the
	 * packet counts as lost.
	 */
	int (*reserve)(struct endpoint *sender, struct outgoing *out);

	/* Send what was last reserved. Leaving this out loses the packet. */
	void (*commit)(struct endpoint *sender, const struct outgoing *out);

	/*
	 * Whether the sender's packets for @qpn, or the answer to @psn, are held up but not lost.
	 */
	bool (*is_in_transit)(struct endpoint *sender, uint32_t qpn, uint64_t psn);

	/*
	 * The carrier calls this with each packet that has arrived. Returns false if it is dropped.
	 * From a link, the path's peer is the sender's slot, and only a datagram's path has
	 * addresses.
	 */
	bool (*receive)(struct shard *shard, const struct packet *packet, const struct path *from);
};

enum carrier_kind { CARRIER_SHM, CARRIER_UDP, CARRIER_COUNT };

/* This process's. They change only under every shard's lock. */
extern struct carrier carriers[CARRIER_COUNT];

static inline enum carrier_kind carrier_kind_of(const struct path *path)
{
	return path->peer == PEER_OTHER_HOST ? CARRIER_UDP : CARRIER_SHM;
}

static inline const struct carrier *carrier_of(const struct endpoint *sender, const struct path *to)
{
	return &sender->carriers[carrier_kind_of(to)];
}

/* The endpoint of the QP with that number in a shard's table, or NULL. */
static inline struct endpoint *endpoint_find(const struct table *endpoints, uint32_t qpn)
{
	struct table_node *node = table_find(endpoints, qpn);

	return node ? container_of(node, struct endpoint, by_number) : NULL;
}

static inline bool endpoint_is_cut_off(const struct endpoint *endpoint)
{
	return endpoint->is_cut || (endpoint->is_port_down && *endpoint->is_port_down);
}

/* Whether no thread of the receiving program waits for it. */
static inline bool packet_is_one_sided(const struct packet *packet)
{
	return !(packet_traits(packet) & (PACKET_RESPONSE | PACKET_SEND | PACKET_IMMEDIATE));
}
