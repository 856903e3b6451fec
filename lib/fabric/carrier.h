/* Putting packets on the link, or the wire, that a path leads by. The fabric has started. */
#pragma once

#include "base/copy.h"
#include "runtime/engine.h"
#include "wire/packet.h"
#include "wire/path.h"

/* A packet, from the BTH on, and where it goes. */
struct outgoing {
	const struct path *to;
	uint8_t *bytes;
	size_t size;
};

/* Whoever sends packets has one. Its task runs when a link that was full has room again. */
struct fabric_sender {
	struct task resume;
	uint64_t mark;
	lane_number lane; /* whose link it uses */

	/* What it has reserved. */
	struct outgoing out;
	struct link *link; /* NULL for the wire */
	uint8_t kind, flags;
	bool is_ack;
};

/*
 * As in struct qp_ops: -EAGAIN if the link is full, and -EHOSTUNREACH if there is no carrier. The
 * sender's lane is enough if it has a link. Not committing loses the packet.
 */
int carrier_reserve(struct fabric_sender *sender, const struct path *to,
		    const struct packet *packet, size_t size, struct room *room);
void carrier_commit(struct fabric_sender *sender);
bool carrier_is_in_transit(const struct fabric_sender *sender, const struct path *to);

/* Send the packet of a MAD, which waits in a full link's backlog. It opens no link. */
void carrier_send_mad(const struct outgoing *out);
