/* An id's route: its path record, and what programs are told of it. */
#include "backend/user/user.h"
#include "cm/timing.h"
#include "wire/packet.h"
#include "wire/path_record.h"

enum { FLOW_LABEL_MASK = 0xfffff };

void route_adopt(struct backend_id *id, const struct ibv_sa_path_rec *record)
{
	id->record = path_record_exact(*record);
	id->has_record = true;
	id->path.flow_label = be32toh(record->flow_label);
	id->path.traffic_class = record->traffic_class;
	id->path.hop_limit = record->hop_limit;
}

int route_set(struct backend_id *id, const struct ibv_sa_path_rec *record)
{
	int err =
		id->state == ID_ADDR_RESOLVED
			? events_post_plain(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0)
			: refuse(EINVAL, "the id has no resolved address, or already has a route");

	if (err)
		return err;
	route_adopt(id, record);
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
	return route_set(id, &(struct ibv_sa_path_rec){
				     .dgid = id->path.remote,
				     .sgid = id->path.local,
				     .flow_label = htobe32(flow_label_of(id)),
				     .hop_limit = id->path.hop_limit,
				     .traffic_class = id->tos,
				     .pkey = htobe16(PKEY_DEFAULT),
				     .mtu = id->mtu,
				     .packet_life_time =
					     id->ack_timeout ? id->ack_timeout - 1 : CM_PACKET_LIFE,
			     });
}

int backend_resolve_route(struct backend_id *id, int timeout_ms)
{
	return timeout_ms ? LOCKED(resolve_route(id)) : refuse(EINVAL, "timeout_ms is 0");
}

struct ibv_ah_attr route_ah_attr(const struct backend_id *id)
{
	struct device_port now;
	bool has_gid = !devices.find_port(&id->path.local, id->path.scope, &now) &&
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

/* Linux reports a P_Key only where addresses are InfiniBand's. */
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
	route->addr.addr.ibaddr =
		(struct rdma_ib_addr){ id->path.local, id->path.remote,
				       id->local.any.sa_family == AF_IB ? PKEY_DEFAULT : 0 };
	return 0;
}

int backend_query(struct backend_id *id, struct backend_route *route)
{
	return LOCKED(query(id, route));
}
