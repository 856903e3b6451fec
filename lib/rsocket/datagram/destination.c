/* A datagram socket's peers, and their address handles. */
#include <stdlib.h>

#include "base/clock.h"
#include "rsocket/datagram/datagram.h"
#include "rsocket/service.h"

enum { MAX_DESTINATIONS = 1024, RESOLVE_TIMEOUT_MS = 3000 };

/* After this long, the sends that use a destination's address handle have completed. */
#define IDLE_NS NS_PER_S

static uint64_t key_of(const union address *address)
{
	return gid_hash((union ibv_gid[]){ address_gid(&address->any) }) << 16 |
	       address_port(&address->any);
}

static void stop_resolving(struct destination *destination)
{
	if (destination->resolver)
		rdma_destroy_id(destination->resolver);
	destination->resolver = NULL;
	if (!destination->ah)
		destination->endpoint = NULL;
}

void destination_destroy(struct datagrams *datagrams, struct destination *destination)
{
	stop_resolving(destination);
	if (destination->ah)
		ibv_destroy_ah(destination->ah);
	table_remove(&datagrams->by_address, &destination->by_address);
	list_remove(&destination->by_use);
	free(destination);
}

/* Find the socket's bound address or, for a wildcard, the source that the kernel would choose. */
static bool find_source(const struct rsocket *socket, const union address *to,
			union address *source)
{
	int fd;
	bool is_found;

	*source = socket->local;
	if (!gid_is_any((union ibv_gid[]){ address_gid(&source->any) }))
		return true;
	fd = sys(socket, to->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	is_found = !sys(connect, fd, to, address_size(&to->any)) &&
		   !sys(getsockname, fd, source, &(socklen_t){ sizeof(*source) });
	sys(close, fd);
	return is_found;
}

static void start_resolving(struct rsocket *socket, struct destination *destination)
{
	union address source;

	if (gid_is_multicast((union ibv_gid[]){ address_gid(&destination->address.any) }) ||
	    !find_source(socket, &destination->address, &source))
		return;
	destination->endpoint = ud_endpoint_at(socket, &source);
	if (!destination->endpoint)
		return;
	source = destination->endpoint->address;
	address_set_service(&source, 0);
	if (service_create_id(socket, RDMA_PS_UDP, &destination->resolver) ||
	    rdma_resolve_addr(destination->resolver, &source.any, &destination->address.any,
			      RESOLVE_TIMEOUT_MS))
		stop_resolving(destination);
}

static struct destination *create(struct rsocket *socket, const union address *address)
{
	struct datagrams *datagrams = socket->datagrams;
	struct destination *destination;

	if (datagrams->by_address.count == MAX_DESTINATIONS) {
		destination = container_of(datagrams->by_use.next, struct destination, by_use);
		if (clock_now_ns() - destination->used_ns < IDLE_NS)
			return NULL;
		destination_destroy(datagrams, destination);
	}
	destination = calloc(1, sizeof(*destination));
	if (!destination)
		return NULL;
	destination->address = *address;
	table_insert(&datagrams->by_address, &destination->by_address, key_of(address));
	start_resolving(socket, destination);
	return destination;
}

struct destination *destination_at(struct rsocket *socket, const union address *given)
{
	union address address = address_unmapped(given);
	struct destination *destination = NULL;

	table_for_key(node, &socket->datagrams->by_address, key_of(&address))
		if (address_equal(&container_of(node, struct destination, by_address)->address,
				  &address))
			destination = container_of(node, struct destination, by_address);
	if (!destination && !(destination = create(socket, &address)))
		return NULL;
	destination->used_ns = clock_now_ns();
	list_remove(&destination->by_use);
	list_append(&socket->datagrams->by_use, &destination->by_use);
	return destination;
}

/* A RoCE address has a GID for each RoCE version. The later one is RoCEv2's. */
static int gid_index(const struct rdma_cm_id *id, int table_size, const union ibv_gid *wanted)
{
	union ibv_gid gid;
	int index = table_size - 1;

	while (index > 0 &&
	       (ibv_query_gid(id->verbs, id->port_num, index, &gid) || !gid_equal(&gid, wanted)))
		index--;
	return index;
}

static void take_route(struct destination *destination, const struct ibv_sa_path_rec *path)
{
	const struct rdma_cm_id *id = destination->endpoint->id;
	struct ibv_ah_attr attr = { .grh = { path->dgid, be32toh(path->flow_label), 0,
					     path->hop_limit, path->traffic_class },
				    .dlid = be16toh(path->dlid),
				    .sl = path->sl,
				    .static_rate = path->rate,
				    .is_global = path->hop_limit > 1 || !path->dlid,
				    .port_num = id->port_num };
	struct ibv_port_attr port;

	if (ibv_query_port(id->verbs, id->port_num, &port))
		return;
	attr.grh.sgid_index = gid_index(id, port.gid_tbl_len, &path->sgid);
	destination->mtu = 128 << MIN(path->mtu, port.active_mtu);
	destination->ah = ibv_create_ah(id->pd, &attr);
}

void destination_take_event(struct rsocket *socket, const struct rdma_cm_event *event)
{
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		rdma_destroy_id(event->id);
		return;
	}
	list_for_each_entry(struct destination, destination, &socket->datagrams->by_use, by_use) {
		struct rdma_cm_id *id = destination->resolver;

		if (id != event->id)
			continue;
		if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED &&
		    !rdma_resolve_route(id, RESOLVE_TIMEOUT_MS))
			return;
		if (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED && id->route.num_paths)
			take_route(destination, id->route.path_rec);
		stop_resolving(destination);
	}
}
