/* Putting packets on the link, or the wire, that a path leads by. The fabric has started. */
#pragma once

#include "base/copy.h"
#include "fabric/engine.h"
#include "wire/packet.h"
#include "wire/path.h"

/* Whoever sends packets has one. Its task runs when a link that was full has room again. */
struct fabric_sender {
	struct task resume;
	uint64_t mark;
};

/* A packet, from the BTH on, and where it goes. */
struct outgoing {
	const struct path *to;
	uint8_t *bytes;
	size_t size;
};

/* Set out->bytes. Returns -EAGAIN if the link is full, and -EHOSTUNREACH if there is no carrier. */
int carrier_reserve(struct fabric_sender *sender, struct outgoing *out,
		    const struct packet *packet);
/* For filling it. */
copy_call carrier_copy;
/* Send what was last reserved. Not calling it loses the packet. */
void carrier_commit(struct fabric_sender *sender, const struct outgoing *out);
bool carrier_is_in_transit(const struct fabric_sender *sender, const struct path *to);

/* Send the packet of a MAD, which waits in a full link's backlog. It opens no link. */
void carrier_send_mad(const struct outgoing *out);
