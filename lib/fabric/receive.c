#include "fabric/receive.h"

#include "fabric/records.h"
#include "fabric/send.h"

/* Each poll of the wire is a system call, so pollers stop after this many that find nothing. */
enum { IDLE_WIRE_POLLS = 4096 };

typedef void mad_handler(const uint8_t mad[MAD_SIZE], const struct path *from);

static void deliver_mad(struct fabric *fabric, const struct packet *packet, const struct path *from,
			mad_handler *handle)
{
	uint8_t mad[MAD_SIZE];

	/* The CM sends too little to be slowed down. */
	if (packet->transport == TRANSPORT_CNP)
		return;
	if (packet->transport != TRANSPORT_UD || packet->opcode != OP_SEND_ONLY ||
	    packet->qkey != MAD_QKEY || packet->length != MAD_SIZE) {
		drop_packet(&fabric->drops, DROP_MALFORMED, from);
		return;
	}
	memcpy(mad, packet->payload, MAD_SIZE);
	handle(mad, from);
}

bool fabric_is_from(const struct fabric_shard *shard, const struct path *path,
		    const struct path *from)
{
	if (from->peer != PEER_OTHER_HOST)
		return peers_holds(&shard->peers, from->peer, path->peer);
	return path_same_peer(path, from) && gid_equal(&path->local, &from->local);
}

/* From links */

/* The addresses that a connected QP's record leaves out are those of the QP. */
COLD static void capture_record(struct fabric_shard *shard, unsigned kind,
				const struct packet *packet, struct path from)
{
	const struct path *own = kind == RECORD_PACKET
					 ? shard->fabric->ops->find_qp_path(shard, packet->dest_qpn)
					 : NULL;

	if (own) {
		from.local = own->local;
		from.remote = own->remote;
		from.hop_limit = own->hop_limit;
	}
	capture_received(&shard->fabric->capture, &from, packet);
}

HOT NOINLINE static bool receive_any_record(struct link *link, const struct ring_record *record)
{
	struct fabric_shard *shard = container_of(link->links, struct fabric_shard, peers.links);
	size_t skip = record->kind == RECORD_PACKET ? 0 : sizeof(struct path);
	struct fabric *fabric = shard->fabric;
	struct path from = { 0 };
	struct packet packet;

	if (record->kind > RECORD_FORWARDED || record->size < skip ||
	    !packet_decode(&packet, record->bytes + skip, record->size - skip))
		return false;
	if (skip)
		memcpy(&from, record->bytes, sizeof(from));
	if (record->kind == RECORD_FORWARDED) {
		from.peer = PEER_OTHER_HOST;
		if (!link->is_own_user)
			return false;
		if (!udp_ports_find_sender(&fabric->ports, &from) &&
		    !udp_ports_find_sender(&fabric->own_cm_ports, &from)) {
			drop_packet(&fabric->drops, DROP_NO_RECEIVER, &from);
			return true;
		}
	} else {
		path_reverse(&from, link->home);
	}
	if (fabric->capture.id && fabric->capture.id != link->theirs->capture_id)
		capture_record(shard, record->kind, &packet, from);
	polling_note_arrival(shard->shard, traffic_of(&packet));
	if (packet.dest_qpn != MAD_QPN)
		fabric->ops->receive_packet(shard, &packet, &from);
	else if (shard == fabric_main(fabric))
		deliver_mad(fabric, &packet, &from, fabric->ops->receive_mad);
	return true;
}

/* Most records are whole messages and answers of connected QPs, which need none of that. */
HOT static bool receive_record(struct link *link, const struct ring_record *record)
{
	struct fabric_shard *shard = container_of(link->links, struct fabric_shard, peers.links);
	struct packet packet;

	if (record->kind != RECORD_PACKET || shard->fabric->capture.id ||
	    !packet_decode_usual(&packet, record->bytes, record->size) ||
	    packet.dest_qpn == MAD_QPN)
		return receive_any_record(link, record);
	shard->fabric->ops->receive_packet(shard, &packet, &(struct path){ .peer = link->home });
	return true;
}

/* The CM and the wire's reader use only the main shard's links. */
static void peer_died(struct peers *peers, uint16_t slot)
{
	struct fabric *fabric = container_of(peers, struct fabric_shard, peers)->fabric;

	if (peers != &fabric_main(fabric)->peers)
		return;
	udp_ports_survive(&fabric->ports, slot);
	udp_ports_survive(&fabric->own_cm_ports, slot);
	fabric->ops->peer_gone(&(struct path){ .peer = slot });
}

const struct peers_ops receive_peers_ops = { receive_record, peer_died };

void fabric_drain(struct fabric *fabric, uint32_t local_qpn, uint32_t remote_qpn)
{
	struct fabric_shard *shard = fabric->slot_owners[slot_of_qpn(local_qpn)];

	if (!shard)
		return;
	shard_lock_too(shard->shard);
	peers_drain(&shard->peers, slot_of_qpn(remote_qpn));
	shard_unlock_too(shard->shard);
}

/* From the wire, under the main lock */

static struct fabric *fabric_of(struct udp_receiver *receiver)
{
	return container_of(receiver, struct fabric, receiver);
}

/* A shard stays locked for a run of packets, so that one ACK can answer them all. */
static void set_wire_target(struct fabric *fabric, struct fabric_shard *shard)
{
	if (shard == fabric->wire_target)
		return;
	if (fabric->wire_target)
		shard_unlock_too(fabric->wire_target->shard);
	fabric->wire_target = shard;
	if (shard)
		shard_lock_too(shard->shard);
}

/* No poller can be trusted to come for a one-sided request, or for another process's packet. */
static void note_work_for_loop(struct fabric *fabric)
{
	fabric_main(fabric)->wire_polls_left = IDLE_WIRE_POLLS;
	polling_note_arrival(runtime_main(fabric->runtime), TRAFFIC_ONE_SIDED);
	udp_ports_need_loop(&fabric->ports);
}

static void receive_unicast(struct fabric *fabric, const struct packet *packet,
			    const uint8_t *bytes, size_t size, const struct path *from)
{
	struct fabric_shard *shard = fabric->slot_owners[slot_of_qpn(packet->dest_qpn)];

	set_wire_target(fabric, shard);
	if (shard) {
		shard->wire_polls_left = IDLE_WIRE_POLLS;
		if (traffic_of(packet) == TRAFFIC_ONE_SIDED)
			note_work_for_loop(fabric);
		fabric->ops->receive_packet(shard, packet, from);
	} else if (packet->dest_qpn == MAD_QPN) {
		deliver_mad(fabric, packet, from, fabric->ops->dispatch_mad);
	} else if (fabric_forward_packet(fabric, packet, bytes, size, from)) {
		note_work_for_loop(fabric);
	} else {
		drop_packet(&fabric->drops, DROP_NO_RECEIVER, from);
	}
}

static void receive_from_wire(struct udp_receiver *receiver, const uint8_t *bytes, size_t size,
			      const struct path *from)
{
	struct fabric *fabric = fabric_of(receiver);
	bool is_to_group = gid_is_multicast(&from->local);
	struct packet packet;

	if (!packet_decode(&packet, bytes, size) ||
	    (is_to_group && packet.dest_qpn != QPN_MULTICAST)) {
		drop_packet(&fabric->drops, DROP_MALFORMED, from);
		return;
	}
	if (fabric->capture.id)
		capture_received(&fabric->capture, from, &packet);
	if (is_to_group)
		fabric->ops->receive_multicast(&packet, from);
	else
		receive_unicast(fabric, &packet, bytes, size, from);
}

static void end_batch(struct udp_receiver *receiver)
{
	set_wire_target(fabric_of(receiver), NULL);
}

static void port_closed(struct udp_receiver *receiver, const struct path *path)
{
	fabric_of(receiver)->ops->peer_gone(path);
}

static void send_orphan_mad(struct udp_receiver *receiver, const struct path *to,
			    const uint8_t mad[MAD_SIZE])
{
	fabric_send_mad(fabric_of(receiver), to, mad);
}

const struct udp_receiver_ops receive_udp_ops = { receive_from_wire, end_batch, port_closed,
						  send_orphan_mad };

/* Polling */

static bool receive_links(struct shard *shard)
{
	return links_receive(&((struct fabric_shard *)shard->owner)->peers.links);
}

static bool set_doorbell_mask(struct shard *shard, unsigned mask)
{
	return links_set_mask(&((struct fabric_shard *)shard->owner)->peers.links, mask);
}

/* The main lock comes first in the order of locks, so another shard's has to be given up for it. */
static void trade_for_main_lock(struct shard *shard)
{
	if (shard->index) {
		shard_unlock(shard);
		lock_take_after_waiters(&runtime_main(shard->runtime)->lock);
	}
}

static void trade_back(struct shard *shard)
{
	if (shard->index) {
		runtime_unlock(shard->runtime);
		shard_lock(shard);
	}
}

static void poll_wire(struct shard *shard, bool is_loop)
{
	struct fabric_shard *ours = shard->owner;
	bool was_allowed = true;

	if (!ours->wire_polls_left)
		return;
	ours->wire_polls_left--;
	trade_for_main_lock(shard);
	if (is_loop)
		udp_ports_receive(&ours->fabric->ports);
	else
		was_allowed = udp_ports_poll(&ours->fabric->ports);
	trade_back(shard);
	if (!was_allowed)
		ours->wire_polls_left = 0;
}

static void stop_polling_wire(struct shard *shard)
{
	struct fabric_shard *ours = shard->owner;

	if (!ours->wire_polls_left)
		return;
	ours->wire_polls_left = 0;
	trade_for_main_lock(shard);
	udp_ports_need_loop(&ours->fabric->ports);
	trade_back(shard);
}

const struct shard_ops receive_shard_ops = { receive_links, poll_wire, stop_polling_wire,
					     set_doorbell_mask };
