/* How packets travel in the records of a link. */
#pragma once

#include "carrier/carrier.h"
#include "carrier/shm/link.h"

enum {
	RECORD_PACKET = 1, /* of a connected QP */
	RECORD_DATAGRAM,   /* a struct path as the sender sees it, then a UD packet */
	RECORD_FORWARDED,  /* the path by which a packet came by UDP, then that packet */
};

static inline enum traffic traffic_of(const struct packet *packet)
{
	return packet_is_one_sided(packet) ? TRAFFIC_ONE_SIDED : TRAFFIC_AWAITED;
}

/* Deliver the packet of a record that has come by @link. False if it breaks the rules. */
bool record_receive(const struct link *link, struct ring_record record);
