#include "fabric/fabric.h"

#include "fabric/peers.h"
#include "fabric/progress.h"

enum {
	RECORD_PACKET = RECORD_FIRST_FREE_KIND, /* RC */
	RECORD_DATAGRAM, /* a struct path as the sender sees it, then a UD packet */
	MAD_PACKET_SIZE = 20 + MAD_SIZE,
};

static fabric_packet_handler *packet_handler;
static const struct fabric_cm_handlers *cm_handlers;

static struct {
	struct link *link;
	unsigned kind, flags;
	uint32_t size;
} reserved;

void fabric_on_packets(fabric_packet_handler *handler)
{
	packet_handler = handler;
}

void fabric_on_cm(const struct fabric_cm_handlers *handlers)
{
	cm_handlers = handlers;
}

static void deliver_mad(const struct packet *packet, const struct path *from)
{
	uint8_t mad[MAD_SIZE];

	if (!cm_handlers || packet->opcode != OP_UD_SEND || packet->qkey != MAD_QKEY ||
	    packet->length != MAD_SIZE)
		return;
	memcpy(mad, packet->payload, MAD_SIZE);
	cm_handlers->receive(mad, from);
}

static bool receive_record(struct link *link, const struct ring_record *record)
{
	size_t skip = record->kind == RECORD_DATAGRAM ? sizeof(struct path) : 0;
	struct path from = { 0 }, theirs;
	struct packet packet;

	if (record->kind > RECORD_DATAGRAM || record->size < skip ||
	    !packet_decode(&packet, record->bytes + skip, record->size - skip))
		return false;
	if (skip) {
		memcpy(&theirs, record->bytes, sizeof(theirs));
		from = theirs;
		from.local = theirs.remote;
		from.remote = theirs.local;
	}
	from.slot = link->home;
	if (packet.dest_qpn == MAD_QPN)
		deliver_mad(&packet, &from);
	else if (packet_handler)
		packet_handler(&packet, &from);
	return true;
}

static void peer_died(uint16_t slot)
{
	if (cm_handlers)
		cm_handlers->peer_died(slot);
}

int fabric_start(void)
{
	static const struct peers_ops ops = { .receive = receive_record, .died = peer_died };
	int err = loop_start(progress_serve);

	return err ? err : peers_start(&ops);
}

/* The target of a plain WRITE, READ or atomic gets no completion, so may not be polling at all. */
static unsigned link_flags_of(unsigned traits)
{
	if (traits & PACKET_RESPONSE)
		return traits & PACKET_PAYLOAD ? 0 : LINK_CONTROL;
	return traits & (PACKET_SEND | PACKET_IMMEDIATE) ? 0 : LINK_URGENT;
}

int fabric_reserve(struct fabric_sender *sender, const struct path *to, const struct packet *packet,
		   size_t size, uint8_t **room)
{
	unsigned traits = packet_traits(packet->opcode);
	bool is_datagram = traits & PACKET_DETH;

	reserved.link = peers_dial(to->slot);
	if (!reserved.link)
		return -EHOSTUNREACH;
	reserved.kind = is_datagram ? RECORD_DATAGRAM : RECORD_PACKET;
	reserved.size = size + (is_datagram ? sizeof(*to) : 0);
	reserved.flags = link_flags_of(traits);
	*room = link_reserve(reserved.link, reserved.size, reserved.flags, &sender->resume);
	if (!*room)
		return -EAGAIN;
	if (is_datagram)
		*room = mempcpy(*room, to, sizeof(*to));
	return 0;
}

void fabric_commit(struct fabric_sender *sender)
{
	link_commit(reserved.link, reserved.kind, reserved.size, reserved.flags);
	sender->mark = reserved.link->out.position;
}

bool fabric_is_in_transit(const struct fabric_sender *sender, const struct path *to)
{
	const struct link *link = peers_find(to->slot);

	/* The mark may be left from the link to an earlier holder of the slot. */
	return link && (list_is_linked(&sender->resume.node) ||
			!ring_is_released(&link->out, MIN(sender->mark, link->out.position)));
}

bool fabric_is_from(const struct path *path, const struct path *from)
{
	return peers_holds(from->slot, path->slot);
}

void fabric_send_mad(const struct path *to, const uint8_t mad[MAD_SIZE])
{
	static const struct packet header = { .opcode = OP_UD_SEND,
					      .dest_qpn = MAD_QPN,
					      .qkey = MAD_QKEY,
					      .src_qpn = MAD_QPN,
					      .length = MAD_SIZE };
	uint8_t record[sizeof(*to) + MAD_PACKET_SIZE];
	struct link *link = peers_find(to->slot);

	if (!link)
		return;
	memcpy(packet_encode(&header, mempcpy(record, to, sizeof(*to))), mad, MAD_SIZE);
	link_send(link, RECORD_DATAGRAM, record, sizeof(record));
}
