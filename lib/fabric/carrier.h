/* Putting packets on the link, or the wire, that a path leads to. Calls hold the shard's lock. */
#pragma once

#include "fabric/fabric.h"

/* A packet, from the BTH on, and where it goes. */
struct outgoing {
	const struct path *to;
	uint8_t *bytes;
	size_t size;
};

/* How things stood on a link when a sender first found its latest record read, and unanswered. */
struct answer_wait {
	uint64_t mark, psn;  /* the sender's, at that time */
	uint32_t peer_round; /* see link_peer_round() */
	uint64_t read_until; /* once the peer has had its turn: any answer lies before this */
};

/* Whoever sends packets has one, and sets the first two members. */
struct fabric_sender {
	struct fabric_shard *shard;
	struct task resume; /* runs when a full link or socket has room again */
	uint64_t mark;	    /* where its latest record on a link ends */
	struct answer_wait answer_wait;

	/* What it has reserved. */
	struct outgoing out;
	struct link *link; /* NULL for the wire */
	uint8_t kind, flags;
	struct board_packet for_board; /* its QP number is 0 unless the peer's board applies */
};

/*
 * As in struct qp_ops: -EAGAIN if the link or socket is full, and another error if the packet is
 * lost. Nothing else is sent between a reservation and its commit. Not committing loses the packet.
 */
int carrier_reserve(struct fabric_sender *sender, const struct path *to,
		    const struct packet *packet, size_t size, struct room *room);
void carrier_commit(struct fabric_sender *sender);

/* Whether a link still holds the sender's packets, or may hold up the answer to @psn. */
bool carrier_is_in_transit(struct fabric_sender *sender, const struct path *to, uint64_t psn);

/* The same for a small packet of a connected QP. NULL unless a link has room and nobody watches. */
uint8_t *carrier_reserve_fast(struct fabric_sender *sender, uint16_t peer, size_t size);

/* @packet is NULL for a one-sided request. */
void carrier_commit_fast(struct fabric_sender *sender, const struct board_packet *packet);

/* The rest hold the main lock. */

/* Send the packet of a MAD, which waits in a full link's backlog. This opens no link. */
void carrier_send_mad(struct fabric *fabric, const struct outgoing *out);

/* The process is ending: send what any shard has waiting for room in a socket. */
void carrier_drain_wire(struct fabric *fabric);
