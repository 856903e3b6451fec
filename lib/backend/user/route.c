/* An id's route: its path record, and what programs are told of it. */
#include "backend/user/user.h"
#include "cm/timing.h"
#include "wire/packet.h"
#include "wire/path_record.h"

enum { FLOW_LABEL_MASK = 0xfffff, ABSENT_PORT_MS = 1000 };

void route_adopt(struct backend_id *id, const struct ibv_sa_path_rec *record)
{
	id->record = path_record_exact(*record);
	id->has_record = true;
	id->path.flow_label = be32toh(record->flow_label);
	id->path.traffic_class = record->traffic_class;
	id->path.hop_limit = record->hop_limit;
}

static int check_state(const struct backend_id *id)
{
	return id->state == ID_ADDR_RESOLVED
		       ? 0
		       : refuse(EINVAL, "the id has no resolved address, or already has a route");
}

int route_set(struct backend_id *id, const struct ibv_sa_path_rec *record)
{
	int err = check_state(id);

	if (!err && adapter_is_infiniband())
		err = infiniband_follow_route(id, record);
	if (!err)
		err = events_post_plain(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	if (err)
		return err;
	route_adopt(id, record);
	id->has_resolved_route = true;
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

static int make_route(struct backend_id *id)
{
	struct ibv_sa_path_rec record = {
		.dgid = id->path.remote,
		.sgid = id->path.local,
		.traffic_class = id->tos,
		.pkey = htobe16(id->pkey),
		.mtu = id->mtu,
		.packet_life_time = id->ack_timeout ? id->ack_timeout - 1 : CM_PACKET_LIFE,
	};

	if (adapter_is_infiniband()) {
		infiniband_describe_route(id, &record);
	} else {
		record.flow_label = htobe32(flow_label_of(id));
		record.hop_limit = id->path.hop_limit;
	}
	return route_set(id, &record);
}

/* A subnet administrator has no path to a port that is not there, and Linux reports that so. */
static void port_found(struct backend_id *id, int status)
{
	id_set_state(id, ID_ADDR_RESOLVED);
	if (status || make_route(id))
		events_post_plain(id, RDMA_CM_EVENT_ROUTE_ERROR,
				  refuse(EINVAL, "no port of the subnet has that GID"));
}

static int resolve_route(struct backend_id *id, int timeout_ms)
{
	int err = check_state(id);

	if (err)
		return err;
	if (!infiniband_names_gid(&id->remote) || id->dlid == id->device.nic->subnet.lid)
		return make_route(id);
	if (!gid_is_any(&id->path.remote))
		return resolve_neighbour(
			id, timeout_ms < 0 ? ABSENT_PORT_MS : MIN(timeout_ms, ABSENT_PORT_MS),
			port_found);
	port_found(id, same_reason(-EINVAL));
	return 0;
}

int backend_resolve_route(struct backend_id *id, int timeout_ms)
{
	return timeout_ms ? LOCKED(resolve_route(id, timeout_ms))
			  : refuse(EINVAL, "timeout_ms is 0");
}

struct ibv_ah_attr route_ah_attr(const struct backend_id *id)
{
	struct device_port now;
	bool has_gid;

	if (adapter_is_infiniband())
		return infiniband_ah_attr(&id->record);
	has_gid = !devices.find_port(&id->path.local, id->path.scope, &now) &&
		  now.guid == id->device.port.guid;
	return (struct ibv_ah_attr){ .grh = { .dgid = id->path.remote,
					      .flow_label = id->path.flow_label,
					      .sgid_index =
						      has_gid ? now.gid_index : GID_INDEX_NONE,
					      .hop_limit = id->path.hop_limit,
					      .traffic_class = id->path.traffic_class },
				     .sl = id->record.sl,
				     .is_global = 1,
				     .port_num = id->device.port.number };
}

/* On Ethernet, Linux reports a P_Key only where addresses are InfiniBand's. */
static struct rdma_ib_addr describe_gids(const struct backend_id *id)
{
	struct ibv_sa_path_rec record = id->record;

	if (!adapter_is_infiniband() || !id->device.nic)
		return (struct rdma_ib_addr){ id->path.local, id->path.remote,
					      id->local.any.sa_family == AF_IB ? PKEY_DEFAULT : 0 };
	if (!id->has_record)
		infiniband_describe_route(id, &record);
	if (id->remote.any.sa_family == AF_IB || !id->remote.any.sa_family)
		record.dgid = address_gid(&id->remote.any);
	return (struct rdma_ib_addr){ record.sgid, record.dgid, htobe16(id->pkey) };
}

static int query(const struct backend_id *id, struct backend_route *route)
{
	*route = (struct backend_route){ .has_device = id->device.nic && !id->hides_device,
					 .has_path = id->has_record,
					 .device_index = id->device.port.device_index,
					 .device_guid = id->device.port.guid,
					 .port_num = id->device.port.number,
					 .path = id->record };
	memcpy(&route->addr.src_storage, &id->local, sizeof(id->local));
	memcpy(&route->addr.dst_storage, &id->remote, sizeof(id->remote));
	route->addr.addr.ibaddr = describe_gids(id);
	return 0;
}

int backend_query(struct backend_id *id, struct backend_route *route)
{
	return LOCKED(query(id, route));
}
