/*
 * Relaying a target's requests to the processes that have their SRQs.
 *
 * One responder serves at a time: the target itself, or one deputy. The target follows a deputy's
 * progress by its responses. The turn passes only with the request that has the next PSN, so every
 * earlier one has been executed by then. Requests that come sooner are held.
 */
#include <stdlib.h>

#include "carrier/backlog.h"
#include "carrier/shm/slots.h"
#include "transport/responses.h"
#include "verbs/calls.h"
#include "verbs/xrc.h"

/* A request that finds this much held is dropped, and its requester sends it again. */
enum { MAX_HELD_BYTES = 4 << 20 };

struct deputy {
	struct list node;
	uint16_t slot;
	uint32_t qpn; /* 0 until it has first been appointed */
};

struct xrc_relay {
	struct list deputies;
	struct deputy *serving; /* NULL while the target itself is */
	uint32_t awaited;	/* the serial of an appointment that is unanswered, or 0 */
	struct list held;
	size_t held_bytes;
};

static struct deputy *find_deputy(const struct xrc_relay *relay, uint16_t slot)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a deputy is unlinked before it is freed */
	list_for_each_entry(struct deputy, deputy, &relay->deputies, node)
		if (deputy->slot == slot)
			return deputy;
	return NULL;
}

static void tell(const struct soft_qp *target, const struct deputy *deputy,
		 enum xrc_message_kind kind)
{
	const struct qp *core = &target->core;

	xrc_send(deputy->slot,
		 &(struct xrc_message){ kind, core->domain.qpn, target->relay->awaited,
					.file = target->xrc_domain->file,
					.psn = core->responder.expected_psn,
					.msn = core->responder.msn,
					.segment_size = core->segment_size, .attr = core->attr });
}

static void appoint(struct soft_qp *target, uint16_t slot)
{
	static uint32_t last_serial;
	struct xrc_relay *relay = target->relay;
	struct deputy *deputy = find_deputy(relay, slot);

	if (!deputy && (deputy = calloc(1, sizeof(*deputy)))) {
		deputy->slot = slot;
		list_append(&relay->deputies, &deputy->node);
	}
	if (!deputy)
		return;
	relay->serving = deputy;
	relay->awaited = ++last_serial ?: ++last_serial;
	tell(target, deputy, XRC_APPOINT);
}

/* Requests */

/* A NULL @deputy stands for the target itself. */
static void pass_to(const struct deputy *deputy, struct soft_qp *target,
		    const struct packet *request, const struct path *from)
{
	struct packet copy = *request;

	if (!deputy || !deputy->qpn) {
		qp_deliver(target, request, from);
		return;
	}
	copy.dest_qpn = deputy->qpn;
	copy.pkey = copy.marks = 0;
	copy.mig_req = true;
	copy.ack_request |= !!(packet_traits(request) & PACKET_LAST);
	carrier_send(XRC_SHARD, carriers, &copy, &(struct path){ .peer = deputy->slot });
}

/* Returns false if the request has to wait. The target refuses one for a process that is gone. */
static bool dispatch(struct soft_qp *target, const struct packet *request, const struct path *from)
{
	const struct responder *resp = &target->core.responder;
	int32_t ahead = psn_distance(request->psn, resp->expected_psn);
	struct xrc_relay *relay = target->relay;
	int slot = xrc_find_process(request->srqn);
	struct deputy *deputy = slot > 0 ? find_deputy(relay, slot) : NULL;

	if (slot == -EAGAIN) {
		drop_packet(DROP_NO_ROOM, from);
		return true;
	}
	if (relay->awaited)
		return false;
	if (ahead < 0 || (deputy && deputy == relay->serving)) {
		pass_to(deputy, target, request, from);
		return true;
	}
	if (ahead > 0 && relay->serving)
		return false;
	if (ahead == 0 && slot > 0 && !resp->operation) {
		appoint(target, slot);
		return false;
	}
	relay->serving = NULL;
	qp_deliver(target, request, from);
	return true;
}

static struct held_packet *first_held(const struct xrc_relay *relay)
{
	return list_entry_after(&relay->held, &relay->held, struct held_packet, node);
}

static struct held_packet *take_held(struct xrc_relay *relay)
{
	struct list *node = list_pop(&relay->held);
	struct held_packet *held = node ? container_of(node, struct held_packet, node) : NULL;

	if (held)
		relay->held_bytes -= sizeof(*held) + held->packet.length;
	return held;
}

/* It goes before @next, which is a held request or the list's head. */
static void put_held(struct xrc_relay *relay, struct held_packet *held, struct list *next)
{
	list_append(next, &held->node);
	relay->held_bytes += sizeof(*held) + held->packet.length;
}

static void discard_held(struct xrc_relay *relay)
{
	for (struct held_packet *held; (held = take_held(relay));)
		free(held);
}

static void dispatch_held(struct soft_qp *target)
{
	struct xrc_relay *relay = target->relay;

	for (struct held_packet *held; (held = take_held(relay)); free(held)) {
		if (!dispatch(target, &held->packet, &held->path)) {
			put_held(relay, held, relay->held.next);
			return;
		}
	}
}

static bool needs_relay(struct soft_qp *target, const struct packet *request)
{
	struct qp *core = &target->core;

	if (!target->xrc_domain->file.inode || target->is_deputy ||
	    packet_traits(request) & PACKET_RESPONSE || responses_are_final(core) ||
	    core->attr.qp_state < IBV_QPS_RTR || core->attr.qp_state == IBV_QPS_ERR)
		return false;
	return target->relay || number_is_foreign(request->srqn);
}

bool xrc_relay_request(struct soft_qp *target, const struct packet *packet, const struct path *from)
{
	struct xrc_relay *relay = target->relay;
	struct held_packet *held;

	if (!needs_relay(target, packet))
		return qp_deliver(target, packet, from);
	if (!relay) {
		relay = target->relay = malloc(sizeof(*relay));
		if (!relay)
			return false;
		*relay = (struct xrc_relay){ LIST_INIT(relay->deputies),
					     .held = LIST_INIT(relay->held) };
	}
	qp_note_request(&target->core);
	/* A requester that has gone back will send all that is held again. */
	held = first_held(relay);
	if (held && psn_distance(packet->psn, held->packet.psn) <= 0)
		discard_held(relay);
	if (!first_held(relay) && dispatch(target, packet, from))
		return true;
	held = relay->held_bytes < MAX_HELD_BYTES ? packet_hold(packet, from) : NULL;
	if (held)
		put_held(relay, held, &relay->held);
	return held;
}

/* Responses */

static void follow_progress(struct responder *resp, const struct packet *response, bool is_nak)
{
	uint32_t next_psn = (response->psn + !is_nak) & PSN_MASK;

	if (psn_distance(next_psn, resp->expected_psn) < !is_nak)
		return;
	resp->expected_psn = next_psn;
	resp->has_sent_nak = is_nak;
	if (packet_traits(response) & PACKET_AETH)
		resp->msn = response->msn;
}

bool xrc_relay_response(struct soft_qp *target, const struct packet *packet, uint16_t slot)
{
	bool is_nak = packet->opcode == OP_ACK && packet->syndrome & AETH_KIND_MASK;
	struct xrc_relay *relay = target->relay;
	const struct deputy *deputy = find_deputy(relay, slot);
	struct qp *core = &target->core;
	struct packet copy = *packet;

	if (!deputy || !deputy->qpn)
		return false;
	copy.dest_qpn = core->attr.dest_qp_num;
	copy.pkey = core->pkey;
	copy.marks = core->path.marks;
	carrier_send(XRC_SHARD, carriers, &copy, &core->path);
	if (deputy != relay->serving || relay->awaited)
		return true;
	follow_progress(&core->responder, packet, is_nak);
	if (is_nak)
		discard_held(relay);
	if (is_nak && packet->syndrome > AETH_NAK_SEQUENCE)
		responses_end_connection(core, packet->syndrome);
	dispatch_held(target);
	return true;
}

/* Deputies */

static void remove_deputy(struct xrc_relay *relay, struct deputy *deputy)
{
	if (relay->serving == deputy) {
		relay->serving = NULL;
		relay->awaited = 0;
	}
	list_remove(&deputy->node);
	free(deputy);
}

void xrc_relay_hear(struct soft_qp *target, uint16_t slot, uint32_t serial, uint32_t deputy_qpn)
{
	struct xrc_relay *relay = target->relay;
	struct deputy *deputy = relay ? find_deputy(relay, slot) : NULL;
	bool is_answer = deputy && deputy == relay->serving && relay->awaited;
	struct held_packet *refused;

	if (!deputy || (serial && (!is_answer || serial != relay->awaited)))
		return;
	if (deputy_qpn && is_answer) {
		deputy->qpn = deputy_qpn;
		relay->awaited = 0;
	} else {
		remove_deputy(relay, deputy);
		refused = is_answer ? take_held(relay) : NULL;
		if (refused)
			qp_deliver(target, &refused->packet, &refused->path);
		free(refused);
	}
	dispatch_held(target);
}

static void dismiss_all(struct soft_qp *target)
{
	discard_held(target->relay);
	for (struct list *node; (node = list_pop(&target->relay->deputies));) {
		struct deputy *deputy = container_of(node, struct deputy, node);

		tell(target, deputy, XRC_DISMISS);
		remove_deputy(target->relay, deputy);
	}
}

void xrc_relay_follow(struct soft_qp *target)
{
	enum ibv_qp_state state = target->core.attr.qp_state;

	if (!target->relay)
		return;
	if (state == IBV_QPS_RESET || state == IBV_QPS_ERR)
		dismiss_all(target);
	list_for_each_entry(struct deputy, deputy, &target->relay->deputies, node)
		tell(target, deputy, XRC_UPDATE);
}

void xrc_relay_free(struct soft_qp *target)
{
	if (target->relay)
		dismiss_all(target);
	free(target->relay);
	target->relay = NULL;
}
