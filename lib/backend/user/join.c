/* Multicast: an id's membership of groups. No CM message is sent; the kernel does IGMP and MLD. */
#include <stdlib.h>

#include "backend/user/user.h"
#include "carrier/udp/groups.h"

enum { GROUP_HOP_LIMIT = 64 };

struct backend_group {
	void *owner;
	struct membership *membership; /* NULL if it only sends */
};

static int post_joined(struct backend_id *id, struct backend_group *group, const union ibv_gid *gid)
{
	struct backend_event event = { .group_owner = group->owner,
				       .rdma.event = RDMA_CM_EVENT_MULTICAST_JOIN };
	struct rdma_ud_param *param = &event.rdma.param.ud;

	*param = (struct rdma_ud_param){ .ah_attr = route_ah_attr(id),
					 .qp_num = QPN_MULTICAST,
					 .qkey = id_qkey(id) };
	param->ah_attr.grh.dgid = *gid;
	param->ah_attr.grh.hop_limit = GROUP_HOP_LIMIT;
	if (adapter_is_infiniband()) {
		param->ah_attr.dlid = group_mlid(gid);
		param->ah_attr.is_global = true;
		param->ah_attr.grh.hop_limit = 0;
	}
	return events_post(id, &event);
}

static bool can_join(const struct backend_id *id, const union ibv_gid *gid)
{
	return id_is_datagram(id) && id->device.nic &&
	       (id->state == ID_BOUND || id->state == ID_ADDR_RESOLVED) && gid_is_multicast(gid) &&
	       (adapter_is_infiniband() || gid_is_ipv4(gid) == gid_is_ipv4(&id->path.local));
}

static int receive_from(const struct backend_id *id, const union ibv_gid *gid,
			struct backend_group *group)
{
	const struct nic *nic = id->device.nic;

	if (!adapter_is_infiniband())
		return group_join(gid, id->device.ifindex, &group->membership);
	return group_join((union ibv_gid[]){ subnet_group_of(&nic->subnet, gid) },
			  nic->interface.index, &group->membership);
}

static int join(struct backend_id *id, const struct sockaddr *address, bool is_send_only,
		struct backend_group *group)
{
	union ibv_gid gid =
		adapter_is_infiniband() ? infiniband_mgid(id, address) : address_gid(address);
	int err = can_join(id, &gid) ? 0
				     : refuse(EINVAL, "joining needs a UD id with a device, and a "
						      "group of the id's IP version");

	if (devices.are_real)
		return refuse(EOPNOTSUPP, "on a real device, multicast needs the kernel's CM");
	if (!err && host_find(&id->path.local, id->path.scope) < 0)
		err = refuse(EADDRNOTAVAIL, "the id's address is no longer on this host");
	if (!err && !is_send_only)
		err = receive_from(id, &gid, group);
	if (!err)
		err = post_joined(id, group, &gid);
	if (err)
		group_leave(group->membership);
	return err;
}

int backend_join(struct backend_id *id, const struct sockaddr *address, bool is_send_only,
		 void *owner, struct backend_group **group)
{
	int err;

	*group = calloc(1, sizeof(**group));
	if (!*group)
		return -ENOMEM;
	(*group)->owner = owner;
	err = LOCKED(join(id, address, is_send_only, *group));
	if (err)
		free(*group);
	return err;
}

/* A join has just one event. */
unsigned backend_leave(struct backend_id *id, struct backend_group *group)
{
	unsigned fetched;

	control_lock();
	fetched = id->state != ID_CLOSED && !events_discard_group(id, group->owner);
	group_leave(group->membership);
	control_unlock();
	return fetched;
}

void backend_free_group(struct backend_group *group)
{
	free(group);
}
