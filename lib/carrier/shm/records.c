#include "carrier/shm/records.h"

#include "carrier/upcalls.h"

HOT NOINLINE static bool receive_any(struct shard *shard, const struct peer *peer,
				     const struct ring_record *record, struct path from)
{
	size_t path_size = record->kind == RECORD_PACKET ? 0 : sizeof(from);
	uint32_t capture_id = from.capture_id;
	uint16_t slot = from.peer;
	struct packet packet;

	if (record->kind > RECORD_FORWARDED || record->size < path_size ||
	    !packet_decode(&packet, record->bytes + path_size, record->size - path_size))
		return false;
	memcpy(&from, record->bytes, path_size);
	if (record->kind == RECORD_FORWARDED) {
		from.peer = PEER_OTHER_HOST;
		from.capture_id = 0;
		if (!peer || !peer->is_own_user)
			return false;
	} else {
		path_reverse(&from, slot);
		from.capture_id = capture_id;
	}
	shard->polling.one_sided_packets += packet_is_one_sided(&packet);
	if (from.peer == PEER_OTHER_HOST && !process_is_exposed_at(&from))
		drop_packet(DROP_NO_RECEIVER, &from);
	else
		carriers[carrier_kind_of(&from)].receive(shard, &packet, &from);
	return true;
}

/* Most records are whole messages and answers of connected QPs, which need none of that. */
HOT bool record_receive(struct shard *shard, const struct peer *peer,
			const struct ring_record *record, const struct path *from)
{
	struct packet packet;

	if (record->kind != RECORD_PACKET ||
	    !packet_decode_usual(&packet, record->bytes, record->size))
		return receive_any(shard, peer, record, *from);
	carriers[CARRIER_SHM].receive(shard, &packet, from);
	return true;
}
