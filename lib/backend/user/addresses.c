/* Binding an id, and resolving its address and route. */
#include "backend/user/user.h"
#include "base/sys.h"
#include "cm/timing.h"
#include "fabric/host.h"
#include "wire/packet.h"

enum { SELECTOR_EXACTLY = 2, FLOW_LABEL_MASK = 0xfffff };

/* IPv4 is family-only unless told otherwise, and IPv6 follows net.ipv6.bindv6only. */
static bool is_family_only_by_default(sa_family_t family)
{
	int fd, value = 0;

	if (family != AF_INET6)
		return family == AF_INET;
	fd = sys(socket, AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	sys(getsockopt, fd, IPPROTO_IPV6, IPV6_V6ONLY, &value, &(socklen_t){ sizeof(value) });
	sys(close, fd);
	return value;
}

/* An IPv4 address in IPv6 form is an address of neither, as on Linux. */
static bool is_mapped(const union address *address)
{
	return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr);
}

static int choose_address(const struct backend_id *id, const union address *address,
			  struct binding *binding)
{
	union ibv_gid gid = address_gid(&address->any);
	unsigned scope = address_scope(&address->any);
	int index;

	if (is_mapped(address))
		return -EADDRNOTAVAIL;
	if (gid_is_any(&gid))
		return 0;
	if (address->any.sa_family == AF_INET6 && gid_is_link_local(&gid) && !scope)
		return -EINVAL;
	index = host_adopt(&gid, scope);
	if (index < 0)
		return index;
	binding->gid = gid;
	binding->scope = gid_is_link_local(&gid) ? host_address_at(index)->ifindex : 0;
	/* IP over InfiniBand has no meaning on an Ethernet port. */
	return id->space == RDMA_PS_IPOIB ? -EINVAL : 0;
}

static int choose_service(const struct backend_id *id, const union address *address,
			  struct binding *binding)
{
	binding->service_id = service_id_make(id->space, address_port(&address->any));
	if (address->any.sa_family != AF_IB)
		return 0;
	return service_id_select(id->space, be64toh(address->ib.sib_sid),
				 be64toh(address->ib.sib_sid_mask), &binding->service_id)
		       ? 0
		       : -EPROTONOSUPPORT;
}

static int bind_to(struct backend_id *id, const union address *address, bool only_to_connect)
{
	struct binding binding = { .family = address->any.sa_family };
	int err = id->state == ID_NEW ? choose_address(id, address, &binding) : -EINVAL;

	if (!err)
		err = choose_service(id, address, &binding);
	if (err)
		return err;
	binding.is_family_only = id->has_family_only ? id->port.binding.is_family_only
						     : is_family_only_by_default(binding.family);
	id->port.binding = binding;
	err = port_bind(&id->port, only_to_connect);
	if (err)
		return err;
	id->local = *address;
	address_set_service(&id->local, id->port.binding.service_id);
	id->path = (struct path){ .local = binding.gid, .scope = binding.scope };
	id->has_device = !gid_is_any(&binding.gid);
	id_set_state(id, ID_BOUND);
	return 0;
}

int backend_bind(struct backend_id *id, const struct sockaddr *address)
{
	union address copy;

	address_copy(&copy, address);
	return LOCKED(bind_to(id, &copy, false));
}

int addresses_bind_any(struct backend_id *id)
{
	return bind_to(id, &(union address){ .ib.sib_family = AF_INET }, false);
}

/* A wildcard as the destination means this host. */
static union ibv_gid stand_in_for_wildcard(const struct backend_id *id, sa_family_t family)
{
	const struct host_address *main_address = host_address_at(0);

	if (id->has_device)
		return id->path.local;
	if (family == AF_IB && main_address)
		return main_address->gid;
	return family == AF_INET ? gid_from_ipv4(&(uint32_t){ htonl(INADDR_LOOPBACK) })
				 : (union ibv_gid){ .raw[15] = 1 };
}

static int find_path(struct backend_id *id, union address *dst)
{
	struct path path = { .local = id->port.binding.gid,
			     .remote = address_gid(&dst->any),
			     .scope = address_scope(&dst->any) };
	int err;

	if (is_mapped(dst))
		return -ENETUNREACH;
	if (gid_is_any(&path.remote))
		path.remote = stand_in_for_wildcard(id, dst->any.sa_family);
	if (!path.scope)
		path.scope = id->port.binding.scope;
	if (id->has_device && gid_is_ipv4(&path.local) != gid_is_ipv4(&path.remote))
		return -EINVAL;
	err = host_route(&path, &id->mtu);
	if (err)
		return err;
	id->path = path;
	id->remote = *dst;
	address_set_gid(&id->remote, &path.remote, path.scope);
	return 0;
}

static int finish_resolving(struct backend_id *id, int status)
{
	int err = events_post_plain(
		id, status ? RDMA_CM_EVENT_ADDR_ERROR : RDMA_CM_EVENT_ADDR_RESOLVED, status);

	if (err || status) {
		id_set_state(id, ID_BOUND);
		return err;
	}
	id->has_device = true;
	id->port.binding.gid = id->path.local;
	address_set_gid(&id->local, &id->path.local, id->path.scope);
	id_set_state(id, ID_ADDR_RESOLVED);
	return 0;
}

/* Whatever goes wrong after the bind, the id stays bound, as on Linux. */
static int resolve_addr(struct backend_id *id, const struct sockaddr *src_addr,
			const struct sockaddr *dst_addr, int timeout_ms)
{
	union address src, dst;
	int err = 0;

	address_copy(&dst, dst_addr);
	if (!address_copy(&src, src_addr)) {
		src.any.sa_family = dst.any.sa_family;
		src.ib.sib_pkey = dst.any.sa_family == AF_IB ? dst.ib.sib_pkey : 0;
	}
	if ((id->state == ID_NEW ? &src : &id->local)->any.sa_family != dst.any.sa_family)
		return -EINVAL;
	if (id->state != ID_BOUND)
		err = bind_to(id, &src, true);
	if (!err)
		err = find_path(id, &dst);
	return err ? err : finish_resolving(id, id->space == RDMA_PS_IPOIB ? -EINVAL : 0);
}

int backend_resolve_addr(struct backend_id *id, const struct sockaddr *src,
			 const struct sockaddr *dst, int timeout_ms)
{
	return LOCKED(resolve_addr(id, src, dst, timeout_ms));
}

void addresses_adopt_record(struct backend_id *id, const struct ibv_sa_path_rec *record)
{
	id->record = *record;
	id->record.reversible = id->record.numb_path = 1;
	id->record.mtu_selector = id->record.rate_selector = id->record.packet_life_time_selector =
		SELECTOR_EXACTLY;
	id->has_record = true;
	id->path.flow_label = be32toh(record->flow_label);
	id->path.traffic_class = record->traffic_class;
	id->path.hop_limit = record->hop_limit;
}

int addresses_set_route(struct backend_id *id, const struct ibv_sa_path_rec *record)
{
	int err = id->state == ID_ADDR_RESOLVED
			  ? events_post_plain(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0)
			  : -EINVAL;

	if (err)
		return err;
	addresses_adopt_record(id, record);
	id_set_state(id, ID_ROUTE_RESOLVED);
	return 0;
}

/* Routers spread flows by it, so it differs from one connection to the next. */
static uint32_t flow_label_of(const struct backend_id *id)
{
	uint32_t chosen = id->local.any.sa_family == AF_INET6
				  ? ntohl(id->local.v6.sin6_flowinfo) & FLOW_LABEL_MASK
				  : 0;

	return chosen ? chosen
		      : (address_port(&id->local.any) * 31 + address_port(&id->remote.any)) &
				FLOW_LABEL_MASK;
}

static int resolve_route(struct backend_id *id)
{
	return addresses_set_route(
		id,
		&(struct ibv_sa_path_rec){
			.dgid = id->path.remote,
			.sgid = id->path.local,
			.flow_label = htobe32(flow_label_of(id)),
			.hop_limit = id->path.hop_limit,
			.traffic_class = id->tos,
			.pkey = htobe16(PKEY_DEFAULT),
			.mtu = id->mtu,
			.packet_life_time = id->ack_timeout ? id->ack_timeout - 1 : CM_PACKET_LIFE,
		});
}

int backend_resolve_route(struct backend_id *id, int timeout_ms)
{
	return timeout_ms ? LOCKED(resolve_route(id)) : -EINVAL;
}

struct ibv_ah_attr addresses_ah_attr(const struct backend_id *id)
{
	return (struct ibv_ah_attr){ .grh = { .dgid = id->path.remote,
					      .flow_label = id->path.flow_label,
					      .sgid_index =
						      host_find(&id->path.local, id->path.scope),
					      .hop_limit = id->path.hop_limit,
					      .traffic_class = id->path.traffic_class },
				     .sl = id->record.sl,
				     .is_global = 1,
				     .port_num = 1 };
}

/* Linux reports a P_Key only where addresses are InfiniBand's. */
static int query(const struct backend_id *id, struct backend_route *route)
{
	*route = (struct backend_route){ .has_device = id->has_device,
					 .has_path = id->has_record,
					 .port_num = 1,
					 .path = id->record };
	memcpy(&route->addr.src_storage, &id->local, sizeof(id->local));
	memcpy(&route->addr.dst_storage, &id->remote, sizeof(id->remote));
	route->addr.addr.ibaddr =
		(struct rdma_ib_addr){ id->path.local, id->path.remote,
				       id->local.any.sa_family == AF_IB ? PKEY_DEFAULT : 0 };
	return 0;
}

int backend_query(struct backend_id *id, struct backend_route *route)
{
	return LOCKED(query(id, route));
}
