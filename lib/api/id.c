/* Ids: their lifetime, their channel and their options. */
#include <stdlib.h>

#include "api/api.h"

static const struct object_type id_type = { "rdma_cm_id", free };

static enum ibv_qp_type default_qp_type(enum rdma_port_space space)
{
	return space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
}

/* If @channel is NULL, the id is synchronous and gets a private channel. */
static int id_new(struct rdma_event_channel *channel, void *context, enum rdma_port_space space,
		  enum ibv_qp_type qp_type, struct id **new)
{
	struct id *id = malloc(sizeof(*id));

	if (!id)
		return -ENOMEM;
	*id = (struct id){ .rdma = { .channel = channel ? channel : rdma_create_event_channel(),
				     .context = context,
				     .ps = space,
				     .qp_type = qp_type },
			   .is_synchronous = !channel,
			   .qp_lock = MUTEX_INIT(MUTEX_ID_QP) };
	list_init(&id->held_events);
	list_init(&id->groups);
	if (!id->rdma.channel) {
		int err = api_last_error();

		free(id);
		return err;
	}
	id->opener = channel_of(id->rdma.channel)->opener;
	lifetime_begin(&id_type, id);
	*new = id;
	return 0;
}

static void id_free(struct id *id)
{
	if (id->is_synchronous)
		rdma_destroy_event_channel(id->rdma.channel);
	rdma_freeaddrinfo(id->addrinfo);
	free(id->child_qp_attr);
	free(id->connect_prefix);
	lifetime_end(&id_type, id);
}

static struct backend_channel *backend_of(struct rdma_event_channel *channel)
{
	return channel_of(channel)->backend;
}

int id_create(struct rdma_event_channel *channel, void *context, enum rdma_port_space space,
	      enum ibv_qp_type qp_type, struct id **id)
{
	int err = channel ? credentials_check(&channel_of(channel)->opener) : 0;

	if (err)
		return err;
	space = api_port_space(space);
	err = id_new(channel, context, space, qp_type ? qp_type : default_qp_type(space), id);
	if (err)
		return err;
	err = backend_create_id(backend_of((*id)->rdma.channel), space, qp_type, *id,
				&(*id)->backend);
	if (err)
		id_free(*id);
	return err;
}

EXPORT int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **rdma,
			  void *context, enum rdma_port_space ps)
{
	WATCH_CALL(rdma_create_id, api_result);
	struct id *id;
	int err = rdma ? id_create(channel, context, ps, default_qp_type(ps), &id)
		       : refuse(EINVAL, "id is NULL");

	if (!err)
		*rdma = &id->rdma;
	return api_result(err);
}

int id_create_child(const struct id *listener, const struct backend_event *event, struct id **new)
{
	const struct rdma_cm_id *parent = &listener->rdma;
	struct id *id = NULL;
	unsigned fetched;
	int err = id_new(listener->is_synchronous ? NULL : parent->channel, parent->context,
			 parent->ps, event->child_qp_type, &id);

	if (!err) {
		id->backend = event->child;
		backend_adopt(id->backend, id);
		err = id_refresh(id);
	}
	if (!err && id->is_synchronous)
		err = backend_migrate(id->backend, backend_of(id->rdma.channel), &fetched);
	if (err) {
		backend_close_id(event->child, &fetched);
		backend_free_id(event->child);
		if (id)
			id_free(id);
		return err;
	}
	id->has_peer = id->is_pending = true;
	id->remote_ece = event->ece;
	id->responder_resources = event->rdma.param.conn.responder_resources;
	id->initiator_depth = event->rdma.param.conn.initiator_depth;
	*new = id;
	return 0;
}

int id_refresh(struct id *id)
{
	struct backend_route route;
	int err = backend_query(id->backend, &route);

	if (err)
		return err;
	if (route.has_device && !id->device) {
		err = device_get(route.device_index, route.device_guid, &id->device);
		if (err)
			return err;
		id->rdma.verbs = id->device->verbs;
		id->rdma.pd = id->device->pd;
		id->rdma.port_num = route.port_num;
	}
	id->rdma.route.addr = route.addr;
	if (route.has_path) {
		id->path = route.path;
		id->rdma.route.path_rec = &id->path;
		id->rdma.route.num_paths = 1;
	}
	return 0;
}

EXPORT int rdma_destroy_id(struct rdma_cm_id *rdma)
{
	WATCH_CALL(rdma_destroy_id, api_result);
	unsigned fetched;
	struct id *id;
	int err = id_check(rdma);

	if (err)
		return api_result(err);
	if (ID_POSTPONED(rdma_destroy_id, rdma))
		return 0;
	id = id_of(rdma);
	backend_close_id(id->backend, &fetched);
	event_release(id);
	event_wait_for_acks(__func__, id, fetched);
	multicast_leave_all(id);
	backend_free_id(id->backend);
	id_free(id);
	return 0;
}

static int migrate(struct id *id, struct rdma_event_channel *channel, bool is_private)
{
	struct rdma_event_channel *old = id->rdma.channel;
	bool owned_old = id->is_synchronous;
	unsigned fetched;
	int err;

	/* Set these first: a request may come on the new channel at once, and copy them. */
	id->rdma.channel = channel;
	id->is_synchronous = is_private;
	err = backend_migrate(id->backend, backend_of(channel), &fetched);
	if (err) {
		id->rdma.channel = old;
		id->is_synchronous = owned_old;
		return err;
	}
	id->opener = channel_of(channel)->opener;
	if (owned_old) {
		event_release(id);
		rdma_destroy_event_channel(old);
	}
	event_wait_for_acks("rdma_migrate_id", id, fetched);
	return 0;
}

EXPORT int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	WATCH_CALL(rdma_migrate_id, api_result);
	int err = id_check(id);

	if (!err && id_of(id)->is_synchronous && (!channel || channel == id->channel))
		err = refuse(EINVAL, "the id is already synchronous");
	if (err)
		return api_result(err);
	if (channel)
		return api_result(migrate(id_of(id), channel, false));
	channel = rdma_create_event_channel();
	if (!channel)
		return -1;
	err = migrate(id_of(id), channel, true);
	if (err)
		rdma_destroy_event_channel(channel);
	return api_result(err);
}

EXPORT int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval,
			   size_t optlen)
{
	WATCH_CALL(rdma_set_option, api_result);
	int err = id_check(id);

	if (!err && !optval && optlen)
		err = refuse(EFAULT, "optval is NULL, and optlen is %zu", optlen);
	return api_result(
		err ?: backend_set_option(id_of(id)->backend, level, optname, optval, optlen));
}
