/* Sending packets and MADs, past any faults that the user has asked for. */
#pragma once

#include "fabric/carrier.h"

/* As carrier_reserve() and carrier_commit(), under the sender's shard's lock. */
int fabric_reserve(struct fabric_sender *sender, const struct path *to, const struct packet *packet,
		   size_t size, struct room *room);
void fabric_commit(struct fabric_sender *sender);

/* The rest hold the main lock. A MAD to a process goes only by a link that is already open. */
void fabric_send_mad(struct fabric *fabric, const struct path *to, const uint8_t mad[MAD_SIZE]);

/* Pass on a MAD from the wire. Returns false unless @slot is another process of our user. */
bool fabric_forward_mad(struct fabric *fabric, uint16_t slot, const uint8_t mad[MAD_SIZE],
			const struct path *from);
void fabric_forward_mad_to_all(struct fabric *fabric, const uint8_t mad[MAD_SIZE],
			       const struct path *from);

/* The same for a packet of @size bytes, which goes to the holder of its QP number's slot. */
bool fabric_forward_packet(struct fabric *fabric, const struct packet *packet, const uint8_t *bytes,
			   size_t size, const struct path *from);
