/* Ids and channels: their lifetime, and what a fork does to them. */
#include <stdlib.h>

#include "backend/user/user.h"
#include "base/log.h"

static bool is_in_use(const struct backend_id *id, const void *unused)
{
	return id->state != ID_NEW && id->state != ID_CLOSED;
}

void id_set_state(struct backend_id *id, enum id_state state)
{
	static const char *const names[] = { "NEW",	   "BOUND",	    "LISTENING",
					     "RESOLVING",  "ADDR_RESOLVED", "ROUTE_RESOLVED",
					     "CONNECTING", "DISCONNECTED",  "REMOVED",
					     "CLOSED" };

	log_debug("id %u: %s -> %s, at %s port %u", id->serial, names[id->state], names[state],
		  gid_text((union ibv_gid[]){ address_gid(&id->local.any) }).text,
		  address_port(&id->local.any));
	manager.ids_in_use -= is_in_use(id, NULL);
	id->state = state;
	manager.ids_in_use += is_in_use(id, NULL);
}

void id_set_channel(struct backend_id *id, struct backend_channel *channel)
{
	if (id->channel)
		id->channel->id_count--;
	id->channel = channel;
	if (channel) {
		channel->id_count++;
		event_queue_withdraw(channel->events, &channel->orphaned);
	}
}

void id_stop(struct backend_id *id, void (*end_connection)(struct cm_conn *conn))
{
	if (id->conn.cm)
		end_connection(&id->conn);
	failover_forget(id);
	orphans_forget(&id->close_record);
	timer_stop(&control_shard->timers, &id->timer);
	list_remove(&id->query.node);
	port_release(&id->port);
}

/* The child of a fork must not speak for its parent, so there the CM is told to say nothing. */
static void shut(struct backend_id *id, void (*end_connection)(struct cm_conn *conn))
{
	if (id->state == ID_CLOSED)
		return;
	id_stop(id, end_connection);
	events_discard(id);
	id_set_channel(id, NULL);
	id_set_state(id, ID_CLOSED);
}

void id_dispose(struct backend_id *id)
{
	shut(id, cm_close);
	list_remove(&id->in_all);
	free(id);
}

/* Closing a listener frees its queued children, wherever in the list they are. */
static void shut_each(bool (*is_chosen)(const struct backend_id *id, const void *argument),
		      const void *argument, void (*end_connection)(struct cm_conn *conn))
{
	for (struct list *node = manager.ids.next; node != &manager.ids; node = node->next) {
		struct backend_id *id = container_of(node, struct backend_id, in_all);

		if (is_chosen(id, argument))
			shut(id, end_connection);
	}
}

static bool has_connection(const struct backend_id *id, const void *unused)
{
	return id->conn.cm != NULL;
}

/* No event will ever come on such a channel, so its readers get an error in place of a wait. */
static void mark_orphaned(const struct backend_id *id)
{
	if (is_in_use(id, NULL) && id->channel && !list_is_linked(&id->channel->orphaned))
		event_queue_post(id->channel->events, &id->channel->orphaned);
}

/* Connections go first, because closing a listener would send a REJ for each queued request. */
void ids_abandon_all(void)
{
	list_for_each_entry(struct backend_id, id, &manager.ids, in_all)
		mark_orphaned(id);
	shut_each(has_connection, NULL, cm_abandon);
	shut_each(is_in_use, NULL, cm_abandon);
}

struct backend_id *id_alloc(enum rdma_port_space space, enum ibv_qp_type qp_type,
			    const struct backend_id *listener)
{
	struct backend_id *id = calloc(1, sizeof(*id));

	if (!id)
		return NULL;
	id->serial = ++manager.last_serial;
	id->space = space;
	id->qp_type = qp_type;
	id->pkey = adapter.pkeys[0];
	options_init(id, listener);
	list_init(&id->events);
	list_append(&manager.ids, &id->in_all);
	return id;
}

static int create(struct backend_channel *channel, enum rdma_port_space space,
		  enum ibv_qp_type qp_type, void *owner, struct backend_id **id)
{
	int err = channel->events ? process_enter_again()
				  : refuse(EBADF, "the event channel has been destroyed");

	if (err)
		return err;
	if (space == RDMA_PS_TCP)
		qp_type = IBV_QPT_RC;
	else if (space == RDMA_PS_UDP || space == RDMA_PS_IPOIB)
		qp_type = IBV_QPT_UD;
	else if (space != RDMA_PS_IB)
		return refuse(EINVAL, "port space %#x is unknown", space);
	*id = id_alloc(space, qp_type, NULL);
	if (!*id)
		return -ENOMEM;
	id_set_channel(*id, channel);
	(*id)->owner = owner;
	return 0;
}

int backend_create_id(struct backend_channel *channel, enum rdma_port_space space,
		      enum ibv_qp_type qp_type, void *owner, struct backend_id **id)
{
	return LOCKED(create(channel, space, qp_type, owner, id));
}

void backend_adopt(struct backend_id *child, void *owner)
{
	control_lock();
	child->owner = owner;
	control_unlock();
}

void backend_close_id(struct backend_id *id, unsigned *fetched)
{
	control_lock();
	shut(id, cm_close);
	*fetched = id->fetched;
	control_unlock();
}

void backend_free_id(struct backend_id *id)
{
	control_lock();
	id_dispose(id);
	control_unlock();
}

static int open_queue(struct backend_channel *channel, int *fd)
{
	int err = process_enter();

	if (!err)
		err = event_queue_open(&control_shard->lock, fd, &channel->events);
	if (err)
		return err;
	channel->events->shard = control_shard;
	return 0;
}

int backend_open_channel(struct backend_channel **channel, int *fd)
{
	int err;

	process_prepare();
	*channel = calloc(1, sizeof(**channel));
	if (!*channel)
		return -ENOMEM;
	err = LOCKED(open_queue(*channel, fd));
	if (err)
		free(*channel);
	return err;
}

static bool is_on_channel(const struct backend_id *id, const void *channel)
{
	return id->channel == channel;
}

void backend_close_channel(struct backend_channel *channel)
{
	control_lock();
	if (channel->id_count)
		shut_each(is_on_channel, channel, cm_close);
	event_queue_withdraw(channel->events, &channel->orphaned);
	event_queue_close(channel->events);
	channel->events = NULL;
	control_unlock();
}

void backend_free_channel(struct backend_channel *channel)
{
	free(channel);
}
