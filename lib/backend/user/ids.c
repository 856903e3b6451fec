/* Ids and channels: their lifetime, and what a fork does to them. */
#include <stdlib.h>

#include "backend/user/user.h"
#include "base/log.h"

struct list all_ids = LIST_INIT(all_ids);

void id_set_state(struct backend_id *id, enum id_state state)
{
	static const char *const names[] = { "NEW",	   "BOUND",	    "LISTENING",
					     "RESOLVING",  "ADDR_RESOLVED", "ROUTE_RESOLVED",
					     "CONNECTING", "DISCONNECTED",  "CLOSED" };

	log_debug("id %u: %s -> %s, at %s port %u", id->serial, names[id->state], names[state],
		  gid_text((union ibv_gid[]){ address_gid(&id->local.any) }).text,
		  address_port(&id->local.any));
	id->state = state;
}

void id_set_channel(struct backend_id *id, struct backend_channel *channel)
{
	if (id->channel)
		id->channel->id_count--;
	id->channel = channel;
	if (channel)
		channel->id_count++;
}

/* The child of a fork must not speak for its parent, so there the CM is told to say nothing. */
static void shut(struct backend_id *id, void (*end_connection)(struct cm_conn *conn))
{
	if (id->state == ID_CLOSED)
		return;
	if (id->conn.cm)
		end_connection(&id->conn);
	timer_stop(&engine_timers, &id->timer);
	list_remove(&id->query.node);
	port_release(&id->port);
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
	for (struct list *node = all_ids.next; node != &all_ids; node = node->next) {
		struct backend_id *id = container_of(node, struct backend_id, in_all);

		if (is_chosen(id, argument))
			shut(id, end_connection);
	}
}

static bool has_connection(const struct backend_id *id, const void *unused)
{
	return id->conn.cm != NULL;
}

static bool is_in_use(const struct backend_id *id, const void *unused)
{
	return id->state != ID_NEW;
}

/* All stays with the parent. Connections go first, or their listeners would refuse them. */
static void close_in_child(struct task *hook)
{
	shut_each(has_connection, NULL, cm_abandon);
	shut_each(is_in_use, NULL, cm_abandon);
}

struct backend_id *id_alloc(enum rdma_port_space space, enum ibv_qp_type qp_type,
			    const struct backend_id *listener)
{
	static struct task fork_hook = { .run = close_in_child };
	static unsigned serial;
	struct backend_id *id = calloc(1, sizeof(*id));

	if (!id)
		return NULL;
	id->serial = ++serial;
	id->space = space;
	id->qp_type = qp_type;
	options_init(id, listener);
	list_init(&id->events);
	list_append(&all_ids, &id->in_all);
	engine_on_fork(&fork_hook);
	return id;
}

static int create(struct backend_channel *channel, enum rdma_port_space space,
		  enum ibv_qp_type qp_type, void *owner, struct backend_id **id)
{
	if (!channel->events)
		return -EBADF;
	if (space == RDMA_PS_TCP)
		qp_type = IBV_QPT_RC;
	else if (space == RDMA_PS_UDP || space == RDMA_PS_IPOIB)
		qp_type = IBV_QPT_UD;
	else if (space != RDMA_PS_IB)
		return -EINVAL;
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
	engine_lock();
	child->owner = owner;
	engine_unlock();
}

void backend_close_id(struct backend_id *id, unsigned *fetched)
{
	engine_lock();
	shut(id, cm_close);
	*fetched = id->fetched;
	engine_unlock();
}

void backend_free_id(struct backend_id *id)
{
	engine_lock();
	id_dispose(id);
	engine_unlock();
}

int backend_open_channel(struct backend_channel **channel, int *fd)
{
	int err;

	*channel = calloc(1, sizeof(**channel));
	err = *channel ? LOCKED(event_queue_open(&(*channel)->events)) : -ENOMEM;
	if (err) {
		free(*channel);
		return err;
	}
	(*channel)->events->is_for_cm = true;
	*fd = (*channel)->events->fd;
	return 0;
}

static bool is_on_channel(const struct backend_id *id, const void *channel)
{
	return id->channel == channel;
}

void backend_close_channel(struct backend_channel *channel)
{
	engine_lock();
	if (channel->id_count)
		shut_each(is_on_channel, channel, cm_close);
	event_queue_close(channel->events);
	channel->events = NULL;
	engine_unlock();
}

void backend_free_channel(struct backend_channel *channel)
{
	free(channel);
}
