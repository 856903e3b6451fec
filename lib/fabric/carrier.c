#include "fabric/carrier.h"

#include "fabric/capture.h"
#include "fabric/endpoint.h"
#include "fabric/progress.h"
#include "fabric/records.h"
#include "fabric/udp_send.h"

static struct {
	struct link *link; /* NULL for the wire */
	unsigned kind, flags;
	bool is_ack;
	uint32_t size;
} reserved;

static void capture(const struct outgoing *out)
{
	if (capture_id)
		capture_sent(out->to, peers_slot(0), out->bytes, out->size);
}

static uint8_t *reserve_on_wire(const struct outgoing *out)
{
	struct udp_sender *sender;

	return endpoint_open(out->to, &sender) ? NULL : udp_reserve(sender, out->to, out->size);
}

int carrier_reserve(struct fabric_sender *sender, struct outgoing *out, const struct packet *packet)
{
	bool is_datagram = packet->transport == TRANSPORT_UD;

	reserved.flags = link_flags_of(packet);
	if (reserved.flags == BELL_FOR_ONE_SIDED)
		progress_note_one_sided_request();
	reserved.link = peers_dial(out->to->slot);
	if (!reserved.link) {
		reserved.is_ack = packet->opcode == OP_ACK && packet->syndrome == AETH_ACK;
		out->bytes = out->to->slot == SLOT_OTHER_HOST ? reserve_on_wire(out) : NULL;
		return out->bytes ? 0 : -EHOSTUNREACH;
	}
	reserved.kind = is_datagram ? RECORD_DATAGRAM : RECORD_PACKET;
	reserved.size = out->size + (is_datagram ? sizeof(*out->to) : 0);
	out->bytes = link_reserve(reserved.link, reserved.size,
				  reserved.size - roundup(packet->length, 4), reserved.flags,
				  &sender->resume);
	if (!out->bytes)
		return -EAGAIN;
	if (is_datagram)
		out->bytes = mempcpy(out->bytes, out->to, sizeof(*out->to));
	return 0;
}

void *carrier_copy(void *to, const void *from, size_t size)
{
	return reserved.link ? copier_copy(&reserved.link->copier, to, from, size)
			     : copy_between_cores(to, from, size);
}

void carrier_commit(struct fabric_sender *sender, const struct outgoing *out)
{
	capture(out);
	if (!reserved.link) {
		udp_commit(reserved.is_ack);
		return;
	}
	link_commit(reserved.link, reserved.kind, reserved.size, reserved.flags);
	sender->mark = reserved.link->out.position;
}

bool carrier_is_in_transit(const struct fabric_sender *sender, const struct path *to)
{
	const struct link *link = peers_find(to->slot);

	/* The mark may be left from the link to an earlier holder of the slot. */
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
