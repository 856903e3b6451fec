/* How packets travel in the records of a link. */
#pragma once

#include "carrier/shm/peers.h"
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

static inline struct board_packet board_packet_of(const struct packet *packet)
{
	unsigned traits = packet_traits(packet);
	bool is_ack = packet->opcode == OP_ACK;

	if (packet->transport != TRANSPORT_RC || !(traits & PACKET_LAST) ||
	    traffic_of(packet) != TRAFFIC_COMPLETION || (is_ack && packet->syndrome != AETH_ACK))
		return (struct board_packet){ 0 };
	return (struct board_packet){ packet->dest_qpn, packet->psn,
				      traits & PACKET_RESPONSE ? BOARD_SENDS : BOARD_RECEIVES,
				      is_ack };
}
