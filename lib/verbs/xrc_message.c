/*
 * The messages by which processes share XRC targets. Each is a packet on the link between their
 * XRC shards, to the first number of the receiver's home slot, which no QP has.
 */
#include <stdlib.h>

#include "carrier/backlog.h"
#include "carrier/shm/peers.h"
#include "carrier/shm/shm.h"
#include "verbs/calls.h"
#include "verbs/xrc.h"

enum { MAX_UNREAD = 1 << 16 };

struct unread {
	struct list node;
	uint16_t slot;
	struct xrc_message message;
};

/* Guarded by the lock of XRC_SHARD. */
static struct list inbox = LIST_INIT(inbox);
static unsigned unread_count;

static uint32_t number_for_messages(uint16_t slot)
{
	return (uint32_t)slot << QPN_INDEX_BITS;
}

int xrc_find_process(uint32_t number)
{
	struct link *link;
	int err;

	if (!number_is_foreign(number))
		return refuse(ESRCH, "no other process has the number %#x", number);
	err = link_to(XRC_SHARD, address_of_qpn(number), &link);
	if (err)
		return err;
	return link->peer && link->peer->is_own_user
		       ? link->slot
		       : refuse(EPERM, "the number %#x is another user's", number);
}

/* The tap is left out, because no fault that the user injects may lose one of these. */
void xrc_send(uint16_t slot, const struct xrc_message *message)
{
	static struct carrier untapped[CARRIER_COUNT];

	untapped[CARRIER_SHM] = shm_carrier;
	/* A process without a slot is a forked child, which must not speak for its parent. */
	if (home_slot)
		carrier_send(XRC_SHARD, untapped,
			     &(struct packet){ OP_SEND_ONLY, TRANSPORT_XRC,
					       .dest_qpn = number_for_messages(slot),
					       .payload = (const uint8_t *)message,
					       .length = sizeof(*message) },
			     &(struct path){ .peer = slot });
}

static void tell_relay(uint16_t slot, struct xrc_message *message)
{
	struct soft_qp *target = qp_table_find(message->qpn);

	if (!target || !target->xrc_domain)
		return;
	shard_lock(XRC_SHARD);
	xrc_relay_hear(target, slot, message->serial, message->value & QPN_MASK);
	shard_unlock(XRC_SHARD);
}

static void act_on(uint16_t slot, struct xrc_message *message)
{
	const struct peer *peer = peers_at(slot);

	if (!peer || !peer->is_own_user)
		return;
	if (message->kind <= XRC_CLOSE)
		xrc_serve_stand_in(slot, message);
	else if (message->kind <= XRC_EVENT)
		xrc_hear_owner(slot, message);
	else if (message->kind <= XRC_DISMISS)
		xrc_serve_owner(slot, message);
	else if (message->kind == XRC_DEPUTY)
		tell_relay(slot, message);
}

static void read_inbox(void *unused)
{
	struct list messages = LIST_INIT(messages);

	control_lock();
	shard_lock(XRC_SHARD);
	list_move_all(&messages, &inbox);
	unread_count = 0;
	shard_unlock(XRC_SHARD);
	list_for_each_entry(struct unread, unread, &messages, node) {
		act_on(unread->slot, &unread->message);
		free(unread);
	}
	control_unlock();
}

/* Acting on a message needs the control lock, which cannot be taken while a shard is locked. */
bool xrc_take_message(const struct packet *packet, const struct path *from)
{
	struct unread *unread;

	if (packet->dest_qpn != number_for_messages(home_slot) || !shard_is_locked(XRC_SHARD) ||
	    from->peer == PEER_OTHER_HOST || packet->length != sizeof(unread->message))
		return false;
	unread = unread_count < MAX_UNREAD ? malloc(sizeof(*unread)) : NULL;
	if (!unread) {
		drop_packet(DROP_NO_ROOM, from);
		return true;
	}
	unread->slot = from->peer;
	memcpy(&unread->message, packet->payload, sizeof(unread->message));
	list_append(&inbox, &unread->node);
	if (!unread_count++)
		postpone(read_inbox, NULL);
	return true;
}

void xrc_peer_gone(uint16_t slot)
{
	xrc_forget_handles(slot);
	xrc_dismiss_deputies(NULL, slot);
	shard_lock(XRC_SHARD);
	list_for_each_entry(struct soft_qp, qp, &XRC_SHARD->qps, in_shard)
		xrc_relay_hear(qp, slot, 0, 0);
	shard_unlock(XRC_SHARD);
}
