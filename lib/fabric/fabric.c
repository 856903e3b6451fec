#include "fabric/fabric.h"

#include "fabric/progress.h"
#include "fabric/records.h"
#include "host/monitor.h"
#include "inspect/capture.h"
#include "inspect/delay.h"
#include "inspect/drops.h"
#include "inspect/faults.h"
#include "inspect/status.h"
#include "udp/port.h"
#include "udp/send.h"

static const struct fabric_qp_handlers *qp_handlers;
static const struct fabric_cm_handlers *cm_handlers;

void fabric_on_packets(const struct fabric_qp_handlers *handlers)
{
	qp_handlers = handlers;
}

void fabric_on_cm(const struct fabric_cm_handlers *handlers)
{
	cm_handlers = handlers;
}

/* Receiving */

static void deliver(const struct packet *packet, const struct path *from, bool is_unsorted)
{
	uint8_t mad[MAD_SIZE];

	if (packet->dest_qpn != MAD_QPN) {
		if (qp_handlers)
			qp_handlers->receive(packet, from);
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

/* The addresses that a connected QP's record leaves out are those of the QP. */
COLD static void capture_record(unsigned kind, const struct packet *packet, const struct path *by)
{
	struct path from = *by;
	const struct path *own = kind == RECORD_PACKET && qp_handlers
					 ? qp_handlers->find_path(packet->dest_qpn)
					 : NULL;

	if (own) {
		from.local = own->local;
		from.remote = own->remote;
		from.hop_limit = own->hop_limit;
	}
	capture_received(&from, packet);
}

/* Whether the lock that is held is enough. The engine gives the link to a lane that would be. */
static bool may_receive(struct link *link, unsigned kind, const struct packet *packet)
{
	unsigned lane = kind == RECORD_PACKET && qp_handlers
				? qp_handlers->find_lane(packet->dest_qpn)
				: LANE_ANY;

	if (!lanes_are_joined)
		return lane == link->reader;
	if (packet->dest_qpn != MAD_QPN)
		link_set_reader(link, lane);
	return true;
}

HOT static enum link_verdict receive_record(struct link *link, const struct ring_record *record)
{
	size_t skip = record->kind == RECORD_PACKET ? 0 : sizeof(struct path);
	struct path from = { 0 };
	struct packet packet;

	if (record->kind > RECORD_FORWARDED || record->size < skip ||
	    !packet_decode(&packet, record->bytes + skip, record->size - skip))
		return LINK_REFUSED;
	if (load_relaxed(&lane_count) > 1 && !may_receive(link, record->kind, &packet))
		return LINK_LEFT;
	/* A DREQ must not overtake the data that another of the sender's lanes sent before it. */
	if (packet.dest_qpn == MAD_QPN)
		peers_catch_up(link);
	if (skip)
		memcpy(&from, record->bytes, sizeof(from));
	if (record->kind == RECORD_FORWARDED) {
		from.slot = SLOT_OTHER_HOST;
		if (!link->is_own_user)
			return LINK_REFUSED;
		if (!endpoint_is_open(&from)) {
			drop_packet(DROP_NO_RECEIVER, &from);
			return LINK_TAKEN;
		}
	} else {
		path_reverse(&from, link->home);
	}
	if (capture_id && capture_id != link->theirs->capture_id)
		capture_record(record->kind, &packet, &from);
	progress_note_arrival(bell_for(&packet), false);
	deliver(&packet, &from, false);
	return LINK_TAKEN;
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
	if (capture_id)
		capture_received(from, &packet);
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

	if (!packet_decode(&packet, bytes, size) || packet.dest_qpn != QPN_MULTICAST) {
		drop_packet(DROP_MALFORMED, from);
		return;
	}
	if (capture_id)
		capture_received(from, &packet);
	deliver(&packet, from, false);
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
	static const struct peers_ops links_ops = { .receive = receive_record, .died = peer_died };
	static const struct endpoint_ops wire_ops = { .receive = receive_from_wire,
						      .refused = port_closed };
	int err;

	if (peers_slot_count())
		return 0;
	capture_start();
	faults_start();
	endpoints_start(&wire_ops);
	err = loop_start(progress_serve);
	if (!err)
		err = monitor_start();
	if (!err)
		err = status_start();
	return err ? err : peers_start(&links_ops);
}

int fabric_expose(const struct path *at)
{
	struct udp_sender *sender;
	int err = fabric_start();

	return err ? err : endpoint_open(at, &sender);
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

/* Lanes */

bool fabric_allows_lanes(void)
{
	return !capture_id && !faults_are_on;
}

bool fabric_has_lane(const struct path *path, unsigned lane)
{
	return fabric_allows_lanes() && peers_find_lane(path->slot, lane);
}

bool fabric_may_change_lane(const struct fabric_sender *sender, const struct path *path,
			    unsigned lane)
{
	peers_dial_lane(path->slot, lane);
	return fabric_has_lane(path, lane) &&
	       (sender->lane == lane || !carrier_is_in_transit(sender, path));
}

/* Sending */

int fabric_reserve(struct fabric_sender *sender, const struct path *to, const struct packet *packet,
		   size_t size, struct room *room)
{
	if (faults_are_on && delay_is_full(sender, to))
		return -EAGAIN;
	return carrier_reserve(sender, to, packet, size, room);
}

void fabric_commit(struct fabric_sender *sender)
{
	if (!faults_are_on || faults_let_pass(&sender->out))
		carrier_commit(sender);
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

void fabric_send_mad(const struct path *to, const uint8_t mad[MAD_SIZE])
{
	uint8_t bytes[MAD_PACKET_SIZE];
	struct outgoing out = { to, bytes, sizeof(bytes) };

	if (to->slot != SLOT_OTHER_HOST && !peers_find(to->slot))
		return;
	put_mad_packet(bytes, mad);
	if (!faults_are_on || (!faults_drop_mad(mad, to) && faults_let_pass(&out)))
		carrier_send_mad(&out);
}

static void forward_mad(struct link *link, const struct path *from, const uint8_t mad[MAD_SIZE])
{
	uint8_t record[sizeof(*from) + MAD_PACKET_SIZE];

	put_mad_packet(mempcpy(record, from, sizeof(*from)), mad);
	link_send(link, RECORD_FORWARDED, record, sizeof(record));
}

bool fabric_forward_mad(uint16_t slot, const uint8_t mad[MAD_SIZE], const struct path *from)
{
	struct link *link = peers_dial(slot);

	if (takes_forwarded(link))
		forward_mad(link, from, mad);
	return takes_forwarded(link);
}

void fabric_forward_mad_to_all(const uint8_t mad[MAD_SIZE], const struct path *from)
{
	list_for_each(node, &links) {
		struct link *link = container_of(node, struct link, in_all);

		if (takes_forwarded(link))
			forward_mad(link, from, mad);
	}
}

void fabric_leave(void)
{
	delay_flush();
	endpoints_leave();
}
