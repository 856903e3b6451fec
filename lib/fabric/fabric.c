#include "fabric/fabric.h"

#include "fabric/drops.h"
#include "fabric/endpoint.h"
#include "fabric/monitor.h"
#include "fabric/peers.h"
#include "fabric/progress.h"
#include "fabric/udp_send.h"

enum {
	RECORD_PACKET = RECORD_FIRST_FREE_KIND, /* of a connected QP */
	RECORD_DATAGRAM,  /* a struct path as the sender sees it, then a UD packet */
	RECORD_FORWARDED, /* the path by which a packet came off the wire, then that packet */
	MAD_PACKET_SIZE = 20 + MAD_SIZE,
};

static fabric_packet_handler *packet_handler;
static const struct fabric_cm_handlers *cm_handlers;

static struct {
	struct link *link; /* NULL for the wire */
	unsigned kind, flags;
	bool is_ack;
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

static enum bell bell_for(const struct packet *packet)
{
	if (packet->dest_qpn == MAD_QPN)
		return BELL_FOR_CM;
	return packet_traits(packet) & (PACKET_RESPONSE | PACKET_SEND | PACKET_IMMEDIATE)
		       ? BELL_FOR_COMPLETION
		       : BELL_FOR_ONE_SIDED;
}

static unsigned link_flags_of(const struct packet *packet)
{
	return bell_for(packet) |
	       (packet->opcode == OP_ACK || packet->opcode == OP_ATOMIC_ACK ? LINK_CONTROL : 0);
}

/* Receiving */

static void deliver(const struct packet *packet, const struct path *from, bool is_unsorted)
{
	uint8_t mad[MAD_SIZE];

	if (packet->dest_qpn != MAD_QPN) {
		if (packet_handler)
			packet_handler(packet, from);
		else
			drop_packet(DROP_NO_RECEIVER, from);
	} else if (packet->transport != TRANSPORT_UD || packet->opcode != OP_SEND_ONLY ||
		   packet->qkey != MAD_QKEY || packet->length != MAD_SIZE) {
		drop_packet(DROP_MALFORMED, from);
	} else {
		memcpy(mad, packet->payload, MAD_SIZE);
		(is_unsorted ? cm_handlers->sort : cm_handlers->receive)(mad, from);
	}
}

static bool receive_record(struct link *link, const struct ring_record *record)
{
	size_t skip = record->kind == RECORD_PACKET ? 0 : sizeof(struct path);
	struct path from = { 0 };
	struct packet packet;

	if (record->kind > RECORD_FORWARDED || record->size < skip ||
	    !packet_decode(&packet, record->bytes + skip, record->size - skip))
		return false;
	if (skip)
		memcpy(&from, record->bytes, sizeof(from));
	if (record->kind == RECORD_FORWARDED) {
		from.slot = SLOT_OTHER_HOST;
		if (!link->is_own_user)
			return false;
		if (!endpoint_is_open(&from)) {
			drop_packet(DROP_NO_RECEIVER, &from);
			return true;
		}
	} else {
		union ibv_gid ours = from.remote;

		from.remote = from.local;
		from.local = ours;
		from.slot = link->home;
	}
	progress_note_arrival(bell_for(&packet), false);
	deliver(&packet, &from, false);
	return true;
}

static bool takes_forwarded(const struct link *link)
{
	return link && link->fd >= 0 && link->ours && link->is_own_user;
}

/* The wire loses packets anyway, so a full ring may lose one more. */
static void forward(struct link *link, const uint8_t *packet, size_t size, const struct path *from,
		    unsigned flags)
{
	uint8_t *room = link_reserve(link, sizeof(*from) + size, 0, flags, NULL);

	if (!room)
		return;
	memcpy(mempcpy(room, from, sizeof(*from)), packet, size);
	link_commit(link, RECORD_FORWARDED, sizeof(*from) + size, flags);
}

static void receive_from_wire(const uint8_t *bytes, size_t size, const struct path *from)
{
	struct packet packet;
	struct link *link;

	if (!packet_decode(&packet, bytes, size)) {
		drop_packet(DROP_MALFORMED, from);
		return;
	}
	link = peers_dial(slot_of_qpn(packet.dest_qpn));
	progress_note_arrival(takes_forwarded(link) ? BELL_FOR_ONE_SIDED : bell_for(&packet), true);
	if (takes_forwarded(link))
		forward(link, bytes, size, from, link_flags_of(&packet));
	else
		deliver(&packet, from, true);
}

static void receive_from_group(const uint8_t *bytes, size_t size, const struct path *from)
{
	struct packet packet;

	if (packet_decode(&packet, bytes, size) && packet.dest_qpn == QPN_MULTICAST)
		deliver(&packet, from, false);
	else
		drop_packet(DROP_MALFORMED, from);
}

static void port_closed(const struct path *path)
{
	cm_handlers->peer_gone(path);
}

static void peer_died(uint16_t slot)
{
	endpoints_survive(slot);
	cm_handlers->peer_gone(&(struct path){ .slot = slot });
}

int fabric_start(void)
{
	static const struct peers_ops ops = { .receive = receive_record, .died = peer_died };
	int err;

	if (peers_slot_count())
		return 0;
	err = loop_start(progress_serve);
	if (!err)
		err = monitor_start();
	return err ? err : peers_start(&ops);
}

static int open_endpoint(const struct path *at, struct udp_sender **sender)
{
	static const struct endpoint_ops ops = { .receive = receive_from_wire,
						 .refused = port_closed };
	int err = fabric_start();

	return err ? err : endpoint_open(at, &ops, sender);
}

int fabric_expose(const struct path *at)
{
	struct udp_sender *sender;

	return open_endpoint(at, &sender);
}

int fabric_join(const union ibv_gid *gid, unsigned ifindex, struct membership **membership)
{
	int err = fabric_start();

	return err ? err : group_join(gid, ifindex, receive_from_group, membership);
}

bool fabric_is_from(const struct path *path, const struct path *from)
{
	if (from->slot != SLOT_OTHER_HOST)
		return peers_holds(from->slot, path->slot);
	return path_same_peer(path, from) && gid_equal(&path->local, &from->local);
}

/* Sending */

static int reserve_on_wire(const struct path *to, size_t size, uint8_t **room)
{
	struct udp_sender *sender;
	int err = open_endpoint(to, &sender);

	reserved.link = NULL;
	if (err)
		return -EHOSTUNREACH;
	*room = udp_reserve(sender, to, size);
	return 0;
}

int fabric_reserve(struct fabric_sender *sender, const struct path *to, const struct packet *packet,
		   size_t size, uint8_t **room)
{
	bool is_datagram = packet->transport == TRANSPORT_UD;

	reserved.flags = link_flags_of(packet);
	reserved.is_ack = packet->opcode == OP_ACK && packet->syndrome == AETH_ACK;
	if (reserved.flags == BELL_FOR_ONE_SIDED)
		progress_note_one_sided_request();
	if (to->slot == SLOT_OTHER_HOST)
		return reserve_on_wire(to, size, room);
	reserved.link = peers_dial(to->slot);
	if (!reserved.link)
		return -EHOSTUNREACH;
	reserved.kind = is_datagram ? RECORD_DATAGRAM : RECORD_PACKET;
	reserved.size = size + (is_datagram ? sizeof(*to) : 0);
	*room = link_reserve(reserved.link, reserved.size,
			     reserved.size - roundup(packet->length, 4), reserved.flags,
			     &sender->resume);
	if (!*room)
		return -EAGAIN;
	if (is_datagram)
		*room = mempcpy(*room, to, sizeof(*to));
	return 0;
}

void fabric_commit(struct fabric_sender *sender)
{
	if (!reserved.link) {
		udp_commit(reserved.is_ack);
		return;
	}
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

static void put_mad_packet(uint8_t *out, const uint8_t mad[MAD_SIZE])
{
	static struct packet header = { .opcode = OP_SEND_ONLY,
					.transport = TRANSPORT_UD,
					.dest_qpn = MAD_QPN,
					.qkey = MAD_QKEY,
					.src_qpn = MAD_QPN,
					.length = MAD_SIZE };

	header.psn++;
	memcpy(packet_encode(&header, out), mad, MAD_SIZE);
}

static void send_mad_by_link(struct link *link, unsigned kind, const struct path *path,
			     const uint8_t mad[MAD_SIZE])
{
	uint8_t record[sizeof(*path) + MAD_PACKET_SIZE];

	put_mad_packet(mempcpy(record, path, sizeof(*path)), mad);
	link_send(link, kind, record, sizeof(record));
}

void fabric_send_mad(const struct path *to, const uint8_t mad[MAD_SIZE])
{
	struct link *link = peers_find(to->slot);
	uint8_t *room;

	/* A DREQ must not overtake the ACK of what came before it. */
	udp_release_ack();
	if (link) {
		send_mad_by_link(link, RECORD_DATAGRAM, to, mad);
	} else if (to->slot == SLOT_OTHER_HOST && !reserve_on_wire(to, MAD_PACKET_SIZE, &room)) {
		put_mad_packet(room, mad);
		udp_commit(false);
	}
}

bool fabric_forward_mad(uint16_t slot, const uint8_t mad[MAD_SIZE], const struct path *from)
{
	struct link *link = peers_dial(slot);

	if (takes_forwarded(link))
		send_mad_by_link(link, RECORD_FORWARDED, from, mad);
	return takes_forwarded(link);
}

void fabric_forward_mad_to_all(const uint8_t mad[MAD_SIZE], const struct path *from)
{
	list_for_each(node, &links) {
		struct link *link = container_of(node, struct link, in_all);

		if (takes_forwarded(link))
			send_mad_by_link(link, RECORD_FORWARDED, from, mad);
	}
}
