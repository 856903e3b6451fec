/* The process that reads an address's port 4791 gets the CM messages of all, and passes them on. */
#include <stdlib.h>

#include "backend/user/user.h"
#include "fabric/fabric.h"
#include "inspect/drops.h"

enum { MAX_WAITING = 1024 };

/* A request whose listener is being looked for. */
struct waiting {
	struct listener_query query;
	struct list in_all;
	struct path from;
	uint8_t mad[MAD_SIZE];
};

static struct list all = LIST_INIT(all);
static unsigned waiting_count;

/* What is for no other process is ours, to act on or to refuse. */
static void hand_to(int slot, const uint8_t mad[MAD_SIZE], const struct path *from)
{
	if (slot < 0 || !fabric_forward_mad(slot, mad, from))
		manager_receive(mad, from);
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
		hand_to(slot, waiting->mad, &waiting->from);
	stop_waiting(waiting);
}

static void forget_in_child(struct task *hook)
{
	list_for_each(node, &all)
		stop_waiting(container_of(node, struct waiting, in_all));
}

static void sort_request(const struct mad *request, const uint8_t mad[MAD_SIZE],
			 const struct path *from)
{
	static struct task fork_hook = { .run = forget_in_child };
	struct destination destination = destination_of(request, &from->local, from->scope);
	struct waiting *waiting;
	int slot;

	if (port_find_listener(&destination)) {
		manager_receive(mad, from);
		return;
	}
	waiting = waiting_count < MAX_WAITING ? malloc(sizeof(*waiting)) : NULL;
	if (!waiting) {
		drop_packet(DROP_UNEXPECTED, from);
		return;
	}
	*waiting = (struct waiting){ .query.done = listener_found, .from = *from };
	memcpy(waiting->mad, mad, MAD_SIZE);
	list_append(&all, &waiting->in_all);
	waiting_count++;
	engine_on_fork(&fork_hook);
	slot = listener_find(&destination, &waiting->query);
	if (slot != -EINPROGRESS)
		listener_found(&waiting->query, slot);
}

void dispatch_mad(const uint8_t bytes[MAD_SIZE], const struct path *from)
{
	struct mad mad;

	if (!mad_decode(&mad, bytes)) {
		drop_packet(DROP_MALFORMED, from);
	} else if (mad.attribute == MAD_REQ || mad.attribute == MAD_SIDR_REQ) {
		sort_request(&mad, bytes, from);
	} else if (mad.attribute == MAD_REJ && mad.status == REJ_TIMEOUT) {
		/* It names neither a port nor a slot. */
		fabric_forward_mad_to_all(bytes, from);
		manager_receive(bytes, from);
	} else {
		hand_to((int)(mad.remote_id >> COMM_ID_INDEX_BITS), bytes, from);
	}
}
