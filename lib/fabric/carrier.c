#include "fabric/carrier.h"

#include "fabric/progress.h"
#include "fabric/records.h"
#include "inspect/capture.h"
#include "udp/port.h"
#include "udp/send.h"

static void capture(const struct outgoing *out)
{
	if (capture_id)
		capture_sent(out->to, peers_slot(0), out->bytes, out->size);
}

NOINLINE static uint8_t *reserve_on_wire(const struct outgoing *out)
{
	struct udp_sender *sender;

	return endpoint_open(out->to, &sender) ? NULL : udp_reserve(sender, out->to, out->size);
}

int carrier_reserve(struct fabric_sender *sender, const struct path *to,
		    const struct packet *packet, size_t size, struct room *room)
{
	size_t before = packet->transport == TRANSPORT_UD ? sizeof(*to) : 0;
	unsigned lane = load_relaxed(&sender->lane);
	struct link *link = lane ? peers_find_lane(to->slot, lane) : peers_dial(to->slot);
	uint8_t *bytes;

	sender->out = (struct outgoing){ to, .size = size };
	sender->link = link;
	sender->flags = link_flags_of(packet);
	if (sender->flags == BELL_FOR_ONE_SIDED)
		progress_note_one_sided_request();
	if (!link) {
		sender->is_ack = packet->opcode == OP_ACK && packet->syndrome == AETH_ACK;
		bytes = to->slot == SLOT_OTHER_HOST ? reserve_on_wire(&sender->out) : NULL;
		if (!bytes)
			return -EHOSTUNREACH;
	} else {
		sender->kind = before ? RECORD_DATAGRAM : RECORD_PACKET;
		bytes = link_reserve(link, before + size,
				     before + size - roundup(packet->length, 4), sender->flags,
				     &sender->resume);
		if (!bytes)
			return -EAGAIN;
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

	capture(&sender->out);
	if (!sender->link) {
		udp_commit(sender->is_ack);
		return;
	}
	link_commit(sender->link, sender->kind, before + sender->out.size, sender->flags);
	sender->mark = sender->link->out.position;
}

bool carrier_is_in_transit(const struct fabric_sender *sender, const struct path *to)
{
	const struct link *link = peers_find_lane(to->slot, sender->lane);

	/* The mark may be left from another lane's link, or an earlier holder's of the slot. */
	return link && (list_is_linked(&sender->resume.node) ||
			!ring_is_released(&link->out, MIN(sender->mark, link->out.position)));
}

void carrier_send_mad(const struct outgoing *out)
{
	struct link *link = peers_find(out->to->slot);
	uint8_t record[sizeof(*out->to) + MAD_PACKET_SIZE], *room;

	/* A DREQ must not overtake the ACK of what came before it. */
	udp_release_ack();
	if (link) {
		capture(out);
		memcpy(mempcpy(record, out->to, sizeof(*out->to)), out->bytes, MAD_PACKET_SIZE);
		link_send(link, RECORD_DATAGRAM, record, sizeof(record));
	} else if (out->to->slot == SLOT_OTHER_HOST && (room = reserve_on_wire(out))) {
		capture(out);
		memcpy(room, out->bytes, MAD_PACKET_SIZE);
		udp_commit(false);
	}
}
