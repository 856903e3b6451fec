#include "carrier/shm/shm.h"

#include "carrier/shm/peers.h"
#include "carrier/shm/records.h"
#include "carrier/shm/wake.h"

/* Sending */

static size_t path_size(const struct packet *packet)
{
	return packet->transport == TRANSPORT_UD ? sizeof(struct path) : 0;
}

static uint8_t *reserve_record(struct link *link, size_t size, const struct packet *packet,
			       struct task *waiter)
{
	return link_reserve(link, size, size - roundup(packet->length, 4),
			    packet->opcode == OP_ACK || packet->opcode == OP_ATOMIC_ACK, waiter);
}

/* A UD QP has other destinations, which must not wait for one that has stopped. */
COLD static int wait_or_lose(struct endpoint *sender, const struct outgoing *out, int err)
{
	if (err && err != -EAGAIN && err != -ETIME)
		return err;
	if (path_size(out->packet) && sender->shard != control_shard &&
	    (err ? err == -ETIME : link_is_stalled(out->link))) {
		task_cancel(&sender->resume);
		drop_packet(DROP_PEER_STALLED, out->to);
		return -ENOBUFS;
	}
	if (err)
		shard_retry(sender->shard, &sender->resume);
	return -EAGAIN;
}

/* CM messages to all processes have one QP number, so their link is never taken for known. */
static NOINLINE int find_link(struct endpoint *sender, const struct path *to, uint32_t qpn)
{
	struct shard *shard = sender->shard;
	struct link *link;
	int err = link_to(shard,
			  shard == control_shard ? shard_address(to->peer, SHARD_COUNT)
						 : address_of_qpn(qpn),
			  &link);

	if (!err)
		sender->known =
			(struct known_link){ link, shard == control_shard ? UINT32_MAX : qpn,
					     shard->closed_links };
	return err;
}

int shm_reserve_in_known_link(struct endpoint *sender, struct outgoing *out)
{
	const struct packet *packet = out->packet;
	struct link *link = out->link = sender->known.link;
	uint8_t *bytes =
		reserve_record(link, path_size(packet) + out->size, packet, &sender->resume);

	if (unlikely(!bytes))
		return -EAGAIN;
	if (path_size(packet))
		bytes = mempcpy(bytes, out->to, sizeof(*out->to));
	out->room = (struct room){ bytes, &link->copier };
	return 0;
}

HOT static int reserve(struct endpoint *sender, struct outgoing *out)
{
	uint32_t qpn = out->packet->dest_qpn;
	int err = shm_known_link(sender, qpn) ? 0 : find_link(sender, out->to, qpn);

	return err || shm_reserve_in_known_link(sender, out) ? wait_or_lose(sender, out, err) : 0;
}

/* The peer's board tells of RC packets that end a message, or that answer one with success. */
static bool wakes_program(struct link *link, const struct packet *packet)
{
	unsigned traits = packet_traits(packet);
	bool is_ack = packet->opcode == OP_ACK;

	return packet->transport == TRANSPORT_RC && traits & PACKET_LAST &&
	       !packet_is_one_sided(packet) && (!is_ack || packet->syndrome == AETH_ACK) &&
	       wake_program(link, &(struct board_packet){ packet->dest_qpn, packet->psn,
							  traits & PACKET_RESPONSE ? BOARD_SENDS
										   : BOARD_RECEIVES,
							  is_ack });
}

HOT void shm_commit(struct endpoint *sender, const struct outgoing *out)
{
	const struct packet *packet = out->packet;
	struct link *link = out->link;

	if (path_size(packet) && sender->shard == control_shard && link->peer)
		store_relaxed(&link->ours->offered_rings, load_relaxed(&link->peer->offered_rings));
	ring_commit(&link->out, path_size(packet) ? RECORD_DATAGRAM : RECORD_PACKET,
		    path_size(packet) + out->size);
	link_wake_peer(link, unlikely(link->their_board) && wakes_program(link, packet)
				     ? 0
				     : traffic_of(packet));
	sender->wait.sent_until = link->out.position;
	sender->wait.has_begun = false;
}

/*
 * The peer has read our records. Its answer may be waiting for room behind those of thousands of
 * other QPs, and then in the ring. Both waits have a bound, so that other QPs' traffic cannot keep
 * a QP that gets no answer from failing. They start again after each part of a long answer.
 */
static bool may_hold_answer(struct answer_wait *wait, const struct link *link, uint64_t psn)
{
	uint32_t round = link_peer_round(link);

	if (!wait->has_begun || wait->psn != psn)
		*wait = (struct answer_wait){ wait->sent_until, psn, round, true };
	if (wait->peer_round % 2 && round % 2 && round - wait->peer_round <= 2)
		return true;
	if (!wait->read_until)
		wait->read_until = link->in.position + RING_SIZE;
	return link->in.position < wait->read_until && ring_has_records(&link->in);
}

static bool is_in_transit(struct endpoint *sender, uint32_t qpn, uint64_t psn)
{
	const struct link *link = link_find(sender->shard, address_of_qpn(qpn));

	if (list_is_linked(&sender->resume.node))
		return true;
	if (!link || !link->ours)
		return false;
	/* The position may be left from the link to an earlier holder of the slot. */
	if (!ring_is_released(&link->out, MIN(sender->wait.sent_until, link->out.position)))
		return true;
	/* The ring with the answer may still be in the peer's socket. */
	return link->theirs ? may_hold_answer(&sender->wait, link, psn) : link->ours->has_offered;
}

const struct carrier shm_carrier = { reserve, shm_commit, is_in_transit };

/* The control shard's calls */

int shm_reach(uint16_t slot)
{
	int err =
		link_to(control_shard, shard_address(slot, SHARD_COUNT), &(struct link *){ NULL });

	return err == -EAGAIN ? 0 : err;
}

/* Returns false if we have yet to take up the ring from that shard. */
static bool drain(struct shard *shard, uint16_t address)
{
	struct link *link;
	bool has_ring;

	shard_lock(shard);
	link = link_find(shard, address);
	has_ring = link && link->theirs;
	if (has_ring)
		link_drain(link);
	shard_unlock(shard);
	return has_ring;
}

/* Each CM message tells which rings its sender has offered, so most need no look at the socket. */
static bool may_have_offered(const struct shard *shard, uint16_t address)
{
	const struct link *link =
		link_find(control_shard, shard_address(slot_of_address(address), SHARD_COUNT));
	uint64_t bit = ring_bit(index_of_address(address), shard->index);

	if (address == shard_address(home_slot, shard->index))
		return false;
	return !bit || !link || !link->is_receiving || !link->peer ||
	       load_relaxed(&link->theirs->offered_rings) & bit;
}

void shm_drain(struct shard *shard, uint16_t address)
{
	if (drain(shard, address) || !may_have_offered(shard, address))
		return;
	peers_catch_up(slot_of_address(address));
	drain(shard, address);
}

bool shm_forward(uint16_t address, const struct packet *packet, const struct path *from)
{
	size_t size = sizeof(*from) + packet_size(packet);
	struct link *link;
	int err = slot_of_address(address) == home_slot ? -ECONNREFUSED
							: link_to(control_shard, address, &link);
	uint8_t *bytes;

	if (err == -ECONNREFUSED || (!err && !link->peer->is_own_user))
		return false;
	bytes = err ? NULL : reserve_record(link, size, packet, NULL);
	if (bytes) {
		memcpy(packet_encode(packet, mempcpy(bytes, from, sizeof(*from))), packet->payload,
		       packet->length);
		ring_commit(&link->out, RECORD_FORWARDED, size);
		link_wake_peer(link, traffic_of(packet));
	} else {
		drop_packet(DROP_NO_ROOM, from);
	}
	return true;
}

void shm_next_epoch(void)
{
	links_epoch++;
	list_for_each_entry(struct link, link, &control_shard->links, in_all)
		if (link->ours)
			link->ours->epoch = links_epoch;
}

bool shm_is_in_epoch(uint16_t slot, uint32_t epoch)
{
	const struct link *link = link_find(control_shard, shard_address(slot, SHARD_COUNT));

	return link && link->theirs && link->theirs->epoch == epoch &&
	       (!link->peer || peer_is_alive(link->peer));
}
