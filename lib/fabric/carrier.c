#include "fabric/carrier.h"

#include "fabric/records.h"

static void capture(struct fabric_shard *shard, const struct outgoing *out)
{
	if (shard->fabric->capture.id)
		capture_sent(&shard->fabric->capture, out->to, peers_slot(&shard->peers, 0),
			     out->bytes, out->size);
}

/* The port was opened with the path, unless that was in our parent. */
NOINLINE static uint8_t *reserve_on_wire(struct fabric_shard *shard, struct udp_ports *ports,
					 const struct outgoing *out, struct task *waiter)
{
	const struct udp_sender *sender = udp_ports_find_sender(ports, out->to);

	if (!sender && !shard->shard->index && !udp_ports_open(ports, out->to))
		sender = udp_ports_find_sender(ports, out->to);
	return sender ? udp_reserve(&shard->udp, sender, out->to, out->size, waiter) : NULL;
}

/* A UD QP has other destinations, which must not wait for one that has stopped. */
COLD static int wait_or_drop(struct fabric_sender *sender)
{
	if (sender->kind != RECORD_DATAGRAM || !link_is_stalled(sender->link))
		return -EAGAIN;
	task_cancel(&sender->resume);
	drop_packet(&sender->shard->fabric->drops, DROP_PEER_STALLED, sender->out.to);
	return -ENOBUFS;
}

int carrier_reserve(struct fabric_sender *sender, const struct path *to,
		    const struct packet *packet, size_t size, struct room *room)
{
	size_t before = packet->transport == TRANSPORT_UD ? sizeof(*to) : 0;
	struct peers *peers = &sender->shard->peers;
	struct link *link = peers_dial(peers, to->peer) ? NULL : peers_find(peers, to->peer);
	uint8_t *bytes;

	sender->out = (struct outgoing){ to, .size = size };
	sender->link = link;
	if (!link) {
		/* ACKs and CNPs are small and urgent, so they do not wait for a turn. */
		bool is_control = packet->opcode == OP_ACK || packet->transport == TRANSPORT_CNP;

		bytes = to->peer == PEER_OTHER_HOST
				? reserve_on_wire(sender->shard, &sender->shard->fabric->ports,
						  &sender->out, is_control ? NULL : &sender->resume)
				: NULL;
		if (!bytes)
			return list_is_linked(&sender->resume.node) ? -EAGAIN : -EHOSTUNREACH;
	} else {
		sender->kind = before ? RECORD_DATAGRAM : RECORD_PACKET;
		sender->flags = link_flags_of(packet);
		/* Under faults a packet may be out of sequence, and so complete nothing. */
		sender->for_board.qpn = 0;
		if (link->their_board && !sender->shard->fabric->faults.are_on)
			sender->for_board = board_packet_of(packet);
		bytes = link_reserve(link, before + size,
				     before + size - roundup(packet->length, 4), sender->flags,
				     &sender->resume);
		if (!bytes)
			return wait_or_drop(sender);
		if (before)
			bytes = mempcpy(bytes, to, sizeof(*to));
	}
	sender->out.bytes = bytes;
	*room = (struct room){ bytes, link ? &link->copier : NULL };
	return 0;
}

void carrier_commit(struct fabric_sender *sender)
{
	size_t before = sender->kind == RECORD_DATAGRAM ? sizeof(struct path) : 0;

	capture(sender->shard, &sender->out);
	if (!sender->link) {
		udp_commit(&sender->shard->udp);
		return;
	}
	if (sender->for_board.qpn)
		link_commit_for_program(sender->link, sender->kind, sender->out.size,
					&sender->for_board);
	else
		link_commit(sender->link, sender->kind, before + sender->out.size, sender->flags);
	sender->mark = sender->link->out.position;
}

uint8_t *carrier_reserve_fast(struct fabric_sender *sender, uint16_t peer, size_t size)
{
	const struct fabric *fabric = sender->shard->fabric;

	sender->link = peers_find(&sender->shard->peers, peer);
	sender->out.size = size;
	if (!sender->link || fabric->capture.id || fabric->faults.are_on)
		return NULL;
	return link_reserve(sender->link, size, 0, TRAFFIC_COMPLETION, NULL);
}

void carrier_commit_fast(struct fabric_sender *sender, const struct board_packet *packet)
{
	struct link *link = sender->link;

	if (packet && link->their_board)
		link_commit_for_program(link, RECORD_PACKET, sender->out.size, packet);
	else
		link_commit(link, RECORD_PACKET, sender->out.size,
			    packet ? TRAFFIC_COMPLETION : TRAFFIC_ONE_SIDED);
	sender->mark = link->out.position;
}

/*
 * The peer has read our records. Its answer may be waiting for room behind those of thousands of
 * other QPs, and then in the ring. Both waits have a bound, so that other QPs' traffic cannot keep
 * a QP that gets no answer from failing.
 */
static bool may_hold_answer(struct fabric_sender *sender, const struct link *link, uint64_t psn)
{
	struct answer_wait *wait = &sender->answer_wait;
	uint32_t round = link_peer_round(link);

	if (wait->mark != sender->mark || wait->psn != psn)
		*wait = (struct answer_wait){ sender->mark, psn, round };
	if (wait->peer_round % 2 && round % 2 && round - wait->peer_round <= 2)
		return true;
	if (!wait->read_until)
		wait->read_until = link->in.position + RING_SIZE;
	return link->in.position < wait->read_until && ring_has_records(&link->in);
}

bool carrier_is_in_transit(struct fabric_sender *sender, const struct path *to, uint64_t psn)
{
	const struct link *link = peers_find(&sender->shard->peers, to->peer);

	/* The mark may be left from the link to an earlier holder of the slot. */
	return link && (list_is_linked(&sender->resume.node) ||
			!ring_is_released(&link->out, MIN(sender->mark, link->out.position)) ||
			may_hold_answer(sender, link, psn));
}

void carrier_drain_wire(struct fabric *fabric)
{
	for (struct fabric_shard *shard = fabric->shards; shard < fabric->shards + SHARD_COUNT;
	     shard++) {
		if (!shard->shard)
			continue;
		shard_lock_too(shard->shard);
		udp_flush(&shard->udp);
		backlogs_drain(&shard->udp.backlogs);
		shard_unlock_too(shard->shard);
	}
}

void carrier_send_mad(struct fabric *fabric, const struct outgoing *out)
{
	struct fabric_shard *shard = fabric_main(fabric);
	struct link *link = peers_find(&shard->peers, out->to->peer);
	uint8_t record[sizeof(*out->to) + MAD_PACKET_SIZE], *room;

	if (link) {
		capture(shard, out);
		memcpy(mempcpy(record, out->to, sizeof(*out->to)), out->bytes, MAD_PACKET_SIZE);
		link_send(link, RECORD_DATAGRAM, record, sizeof(record));
	} else if (out->to->peer == PEER_OTHER_HOST) {
		room = reserve_on_wire(shard, fabric->cm_ports, out, NULL);
		if (!room)
			return;
		capture(shard, out);
		memcpy(room, out->bytes, MAD_PACKET_SIZE);
		udp_commit(&shard->udp);
	}
}
