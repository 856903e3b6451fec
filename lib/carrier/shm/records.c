#include "carrier/shm/records.h"

#include "base/hint.h"
#include "carrier/upcalls.h"

HOT NOINLINE static bool receive_any(const struct link *link, struct ring_record record)
{
	size_t path_size = record.kind == RECORD_PACKET ? 0 : sizeof(struct path);
	struct shard *shard = link->shard;
	struct path from = { 0 };
	struct packet packet;

	if (record.kind > RECORD_FORWARDED || record.size < path_size ||
	    !packet_decode(&packet, record.bytes + path_size, record.size - path_size))
		return false;
	if (path_size)
		memcpy(&from, record.bytes, sizeof(from));
	if (record.kind == RECORD_FORWARDED) {
		from.peer = PEER_OTHER_HOST;
		from.capture_id = 0;
		if (!link->peer || !link->peer->is_own_user)
			return false;
	} else {
		path_reverse(&from, link->slot);
		from.capture_id = link->capture_id;
	}
	shard->polling.one_sided_packets += packet_is_one_sided(&packet);
	if (from.peer == PEER_OTHER_HOST && !process_is_exposed_at(&from))
		drop_packet(DROP_NO_RECEIVER, &from);
	else
		carriers[carrier_kind_of(&from)].receive(shard, &packet, &from);
	return true;
}

/* Most records are whole messages and answers of connected QPs, which need none of that. */
bool record_receive(const struct link *link, struct ring_record record)
{
	struct endpoint *qp =
		likely(record.kind == RECORD_PACKET)
			? endpoint_find(&link->shard->endpoints, packet_peek_qpn(record.bytes))
			: NULL;

	return likely(qp && qp->receive_usual(qp, link, record.bytes, record.size)) ||
	       receive_any(link, record);
}
