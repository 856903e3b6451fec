/* A stream socket before it listens or connects. */
#include "rsocket/service.h"
#include "rsocket/stream/stream.h"

static int set_flag(struct rdma_cm_id *id, int name, int value)
{
	return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof(value)) ? last_error() : 0;
}

/* The CM takes these options only before the bind. */
static int need_id(struct rsocket *socket)
{
	const struct options *options = &socket->options;
	int err = socket->id ? 0 : service_create_id(socket, RDMA_PS_TCP, &socket->id);

	if (err || address_port(&socket->local.any))
		return err;
	if (options->reuses_address)
		err = set_flag(socket->id, RDMA_OPTION_ID_REUSEADDR, 1);
	if (!err && options->is_v6_only >= 0)
		err = set_flag(socket->id, RDMA_OPTION_ID_AFONLY, options->is_v6_only);
	return err;
}

static void read_address(const struct rsocket *socket, union address *to,
			 const struct sockaddr *from)
{
	union address address;

	if (address_copy(&address, from))
		*to = address_in_family(&address, socket->family);
}

void socket_read_addresses(struct rsocket *socket)
{
	read_address(socket, &socket->local, rdma_get_local_addr(socket->id));
	read_address(socket, &socket->remote, rdma_get_peer_addr(socket->id));
}

static int bind_to(struct rsocket *socket, const union address *address)
{
	union address plain = address_unmapped(address);
	int err = need_id(socket);

	if (!err && rdma_bind_addr(socket->id, &plain.any))
		err = last_error();
	if (!err)
		socket_read_addresses(socket);
	return err;
}

static int connect_to(struct rsocket *socket, const union address *address)
{
	int err = need_id(socket);

	if (!err)
		err = connection_start(socket, address);
	return err ? err : -EINPROGRESS;
}

static short readiness(struct rsocket *socket)
{
	return 0;
}

const struct socket_ops unconnected_ops = {
	.bind = bind_to, .connect = connect_to, .readiness = readiness, .close = socket_end
};
