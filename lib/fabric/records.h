/* How packets travel in the records of a link. */
#pragma once

#include "shm/peers.h"
#include "wire/mad.h"
#include "wire/packet.h"

enum {
	RECORD_PACKET = RECORD_FIRST_FREE_KIND, /* of a connected QP */
	RECORD_DATAGRAM,  /* a struct path as the sender sees it, then a UD packet */
	RECORD_FORWARDED, /* the path by which a packet came from the wire, then that packet */
};

static inline enum traffic traffic_of(const struct packet *packet)
{
	if (packet->dest_qpn == MAD_QPN)
		return TRAFFIC_CM;
	return packet_traits(packet) & (PACKET_RESPONSE | PACKET_SEND | PACKET_IMMEDIATE)
		       ? TRAFFIC_COMPLETION
		       : TRAFFIC_ONE_SIDED;
}

static inline unsigned link_flags_of(const struct packet *packet)
{
	return traffic_of(packet) |
	       (packet->opcode == OP_ACK || packet->opcode == OP_ATOMIC_ACK ? LINK_CONTROL : 0);
}
