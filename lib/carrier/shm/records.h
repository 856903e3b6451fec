/* How packets travel in the records of a link. */
#pragma once

#include "carrier/carrier.h"
#include "carrier/shm/notice.h"
#include "carrier/shm/ring.h"
#include "runtime/shard.h"

enum {
	RECORD_PACKET = 1, /* of a connected QP */
	RECORD_DATAGRAM,   /* a struct path as the sender sees it, then a UD packet */
	RECORD_FORWARDED,  /* the path by which a packet came by UDP, then that packet */
};

static inline enum traffic traffic_of(const struct packet *packet)
{
	return packet_is_one_sided(packet) ? TRAFFIC_ONE_SIDED : TRAFFIC_AWAITED;
}

/* Deliver a record's packet, which came @from the link's peer. False if it breaks the rules. */
bool record_receive(struct shard *shard, const struct peer *peer, const struct ring_record *record,
		    const struct path *from);
