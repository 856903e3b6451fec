#include "fabric/send.h"

#include "fabric/delay.h"
#include "fabric/records.h"

/* Returns true if the packet is to be sent now. Otherwise it is lost, or a copy is sent later. */
COLD static bool passes_faults(struct fabric_shard *shard, const struct outgoing *out)
{
	struct fabric *fabric = shard->fabric;
	struct fault fault = faults_choose(&fabric->faults, shard->shard->index);

	if (fault.is_lost) {
		drop_packet(&fabric->drops, DROP_INJECTED, out->to);
		return false;
	}
	if (fault.is_duplicated)
		delay_hold(shard, out, fault.delay_ns);
	if (fault.delay_ns)
		delay_hold(shard, out, fault.delay_ns);
	return !fault.delay_ns;
}

int fabric_reserve(struct fabric_sender *sender, const struct path *to, const struct packet *packet,
		   size_t size, struct room *room)
{
	if (sender->shard->fabric->faults.are_on && delay_is_full(sender, to))
		return -EAGAIN;
	return carrier_reserve(sender, to, packet, size, room);
}

void fabric_commit(struct fabric_sender *sender)
{
	struct fabric *fabric = sender->shard->fabric;

	if (!fabric->faults.are_on || passes_faults(sender->shard, &sender->out))
		carrier_commit(sender);
}

static void put_mad_packet(struct fabric *fabric, uint8_t *out, const uint8_t mad[MAD_SIZE])
{
	struct packet header = { .opcode = OP_SEND_ONLY,
				 .transport = TRANSPORT_UD,
				 .dest_qpn = MAD_QPN,
				 .psn = ++fabric->mad_psn & PSN_MASK,
				 .qkey = MAD_QKEY,
				 .src_qpn = MAD_QPN,
				 .length = MAD_SIZE };

	memcpy(packet_encode(&header, out), mad, MAD_SIZE);
}

void fabric_send_mad(struct fabric *fabric, const struct path *to, const uint8_t mad[MAD_SIZE])
{
	uint8_t bytes[MAD_PACKET_SIZE];
	struct outgoing out = { to, bytes, sizeof(bytes) };

	assert(runtime_is_locked(fabric->runtime));
	if (to->peer != PEER_OTHER_HOST && !peers_find(&fabric_main(fabric)->peers, to->peer))
		return;
	put_mad_packet(fabric, bytes, mad);
	if (fabric_loses_mad(fabric, to, mad))
		drop_packet(&fabric->drops, DROP_INJECTED, to);
	else if (!fabric->faults.are_on || passes_faults(fabric_main(fabric), &out))
		carrier_send_mad(fabric, &out);
}

/* Forwarding, for the process that reads port 4791 */

static bool takes_forwarded(const struct link *link)
{
	return link->ours && !link_is_to_self(link) && link->is_own_user;
}

static struct link *forwarding_link(struct fabric *fabric, uint16_t slot)
{
	struct peers *peers = &fabric_main(fabric)->peers;

	return !peers_dial(peers, slot) && takes_forwarded(peers_find(peers, slot))
		       ? peers_find(peers, slot)
		       : NULL;
}

static void forward_mad(struct fabric *fabric, struct link *link, const struct path *from,
			const uint8_t mad[MAD_SIZE])
{
	uint8_t record[sizeof(*from) + MAD_PACKET_SIZE];

	put_mad_packet(fabric, mempcpy(record, from, sizeof(*from)), mad);
	link_send(link, RECORD_FORWARDED, record, sizeof(record));
}

bool fabric_forward_mad(struct fabric *fabric, uint16_t slot, const uint8_t mad[MAD_SIZE],
			const struct path *from)
{
	struct link *link = fabric->slot_owners[slot] ? NULL : forwarding_link(fabric, slot);

	if (link)
		forward_mad(fabric, link, from, mad);
	return link;
}

void fabric_forward_mad_to_all(struct fabric *fabric, const uint8_t mad[MAD_SIZE],
			       const struct path *from)
{
	list_for_each(node, &fabric_main(fabric)->peers.links.all) {
		struct link *link = container_of(node, struct link, in_all);

		if (takes_forwarded(link))
			forward_mad(fabric, link, from, mad);
	}
}

/* The wire loses packets anyway, so a full ring may lose one more. */
bool fabric_forward_packet(struct fabric *fabric, const struct packet *packet, const uint8_t *bytes,
			   size_t size, const struct path *from)
{
	struct link *link = forwarding_link(fabric, slot_of_qpn(packet->dest_qpn));
	unsigned flags = link_flags_of(packet);
	uint8_t *room = link ? link_reserve(link, sizeof(*from) + size, 0, flags, NULL) : NULL;

	if (room) {
		memcpy(mempcpy(room, from, sizeof(*from)), bytes, size);
		link_commit(link, RECORD_FORWARDED, sizeof(*from) + size, flags);
	}
	return link;
}
