/* The process that reads an address's port 4791 gets the CM messages of all, and passes them on. */
#include <stdlib.h>

#include "backend/user/user.h"
#include "fabric/send.h"

enum { MAX_WAITING = 1024 };

/* A request whose listener is being looked for. */
struct waiting {
	struct listener_query query;
	struct list in_all;
	struct manager *manager;
	struct path from;
	uint8_t mad[MAD_SIZE];
};

/* What is for no other process is ours, to act on or to refuse. */
static void hand_to(struct manager *manager, int slot, const uint8_t mad[MAD_SIZE],
		    const struct path *from)
{
	if (slot < 0 || !fabric_forward_mad(manager->fabric, slot, mad, from))
		manager_receive(manager, mad, from);
}

static void stop_waiting(struct waiting *waiting)
{
	list_remove(&waiting->query.node);
	list_remove(&waiting->in_all);
	waiting->manager->undispatched_count--;
	free(waiting);
}

static void listener_found(struct listener_query *query, int slot)
{
	struct waiting *waiting = container_of(query, struct waiting, query);

	/* After any other failure, the connector's next try may fare better. */
	if (slot >= 0 || slot == -ECONNREFUSED)
		hand_to(waiting->manager, slot, waiting->mad, &waiting->from);
	stop_waiting(waiting);
}

void dispatch_clear(struct manager *manager)
{
	list_for_each(node, &manager->undispatched)
		stop_waiting(container_of(node, struct waiting, in_all));
}

static void dispatch_request(struct manager *manager, const struct mad *request,
			     const uint8_t mad[MAD_SIZE], const struct path *from)
{
	struct destination destination = destination_of(request, &from->local, from->scope);
	struct waiting *waiting;
	int slot;

	if (port_find_listener(&manager->ports, &destination)) {
		manager_receive(manager, mad, from);
		return;
	}
	/* The oldest goes, so that requests for a stopped listener do not keep out all others. */
	if (manager->undispatched_count == MAX_WAITING) {
		waiting = container_of(manager->undispatched.next, struct waiting, in_all);
		drop_packet(&manager->fabric->drops, DROP_UNEXPECTED, &waiting->from);
		stop_waiting(waiting);
	}
	waiting = malloc(sizeof(*waiting));
	if (!waiting) {
		drop_packet(&manager->fabric->drops, DROP_UNEXPECTED, from);
		return;
	}
	*waiting =
		(struct waiting){ .query.done = listener_found, .manager = manager, .from = *from };
	memcpy(waiting->mad, mad, MAD_SIZE);
	list_append(&manager->undispatched, &waiting->in_all);
	manager->undispatched_count++;
	slot = listener_find(&manager->listeners, &destination, &waiting->query);
	if (slot != -EINPROGRESS)
		listener_found(&waiting->query, slot);
}

void dispatch_mad(struct manager *manager, const uint8_t bytes[MAD_SIZE], const struct path *from)
{
	struct mad mad;

	if (!mad_decode(&mad, bytes)) {
		drop_packet(&manager->fabric->drops, DROP_MALFORMED, from);
	} else if (mad.attribute == MAD_REQ || mad.attribute == MAD_SIDR_REQ) {
		dispatch_request(manager, &mad, bytes, from);
	} else if (mad.attribute == MAD_REJ && mad.status == REJ_TIMEOUT) {
		/* It names neither a port nor a slot. */
		fabric_forward_mad_to_all(manager->fabric, bytes, from);
		manager_receive(manager, bytes, from);
	} else {
		hand_to(manager, (int)(mad.remote_id >> COMM_ID_INDEX_BITS), bytes, from);
	}
}
