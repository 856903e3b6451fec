/* The process that reads an address's UDP port gets the CM messages of all, and passes them on. */
#include <stdlib.h>

#include "backend/user/user.h"
#include "carrier/shm/peers.h"
#include "carrier/upcalls.h"

enum { MAX_WAITING = 1024 };

/* A request whose listener is being looked for. */
struct waiting {
	struct listener_query query;
	struct list in_all;
	struct path from;
	struct packet packet;
	uint8_t mad[MAD_SIZE];
};

static struct list all_waiting = LIST_INIT(all_waiting);
static unsigned waiting_count;

/* Forward the MAD to the process in @slot. If there is none, our own CM handles or refuses it. */
static void hand_to(int slot, const struct packet *packet, const struct path *from)
{
	if (slot < 0 || !shm_forward(shard_address(slot, SHARD_COUNT), packet, from))
		carriers[CARRIER_UDP].receive(control_shard, packet, from);
}

static void stop_waiting(struct waiting *waiting)
{
	list_remove(&waiting->query.node);
	list_remove(&waiting->in_all);
	waiting_count--;
	free(waiting);
}

static void listener_found(struct listener_query *query, int slot)
{
	struct waiting *waiting = container_of(query, struct waiting, query);

	/* After any other failure, the connector's next try may fare better. */
	if (slot >= 0 || slot == -ECONNREFUSED)
		hand_to(slot, &waiting->packet, &waiting->from);
	stop_waiting(waiting);
}

void dispatch_clear(void)
{
	list_for_each_entry(struct waiting, waiting, &all_waiting, in_all)
		stop_waiting(waiting);
}

static void dispatch_request(const struct mad *request, const struct packet *packet,
			     const struct path *from)
{
	struct destination destination = destination_of(request, &from->local, from->scope);
	struct waiting *waiting;
	int slot;

	if (port_find_listener(&destination)) {
		hand_to(home_slot, packet, from);
		return;
	}
	/* The oldest goes, so that requests for a stopped listener do not keep out all others. */
	if (waiting_count == MAX_WAITING) {
		waiting = container_of(all_waiting.next, struct waiting, in_all);
		drop_packet(DROP_NO_ROOM, &waiting->from);
		stop_waiting(waiting);
	}
	waiting = malloc(sizeof(*waiting));
	if (!waiting) {
		drop_packet(DROP_NO_ROOM, from);
		return;
	}
	*waiting =
		(struct waiting){ .query.done = listener_found, .from = *from, .packet = *packet };
	waiting->packet.payload = memcpy(waiting->mad, packet->payload, MAD_SIZE);
	list_append(&all_waiting, &waiting->in_all);
	waiting_count++;
	slot = listener_find(&destination, &waiting->query);
	if (slot != -EINPROGRESS)
		listener_found(&waiting->query, slot);
}

void process_dispatch_mad(const struct packet *packet, const struct path *from)
{
	struct mad mad;

	if (!packet_is_mad(packet)) {
		hand_to(home_slot, packet, from);
	} else if (!mad_decode(&mad, packet->payload)) {
		drop_packet(DROP_MALFORMED, from);
	} else if (mad.attribute == MAD_REQ || mad.attribute == MAD_SIDR_REQ) {
		dispatch_request(&mad, packet, from);
	} else if (mad.attribute == MAD_REJ && mad.status == REJ_TIMEOUT) {
		/* It names neither a port nor a slot, so every process gets it. */
		for (unsigned slot = 0; slot < SLOT_COUNT; slot++)
			if (peers_at(slot))
				shm_forward(shard_address(slot, SHARD_COUNT), packet, from);
		hand_to(home_slot, packet, from);
	} else {
		hand_to((int)(mad.remote_id >> COMM_ID_INDEX_BITS), packet, from);
	}
}
