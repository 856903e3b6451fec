/* What the removal of a device, or the move of an address, does to the ids that are bound to it. */
#include "backend/user/user.h"

int hotplug_bind(struct backend_id *id, const union ibv_gid *gid, unsigned scope)
{
	struct device_port port;
	struct nic *nic;
	int index, err;

	if (id->space == RDMA_PS_IPOIB && !adapter_is_infiniband())
		return refuse(EINVAL, "RDMA_PS_IPOIB needs an InfiniBand port");
	err = devices.find_port(gid, scope, &port);
	if (err)
		return err;
	index = host_find(gid, scope);
	if (index < 0)
		return index;
	/* Real devices all count as the default NIC, which is never removed. */
	nic = host_nic_of(gid, scope);
	id->device = (struct id_device){ nic, host_address_at(index)->ifindex, nic->removal_count,
					 nic->failover_count, port };
	if (!scope && host_has_on(gid, nic->interface.index))
		id->device.ifindex = nic->interface.index;
	return 0;
}

static bool has_lost_device(const struct backend_id *id)
{
	return id->device.nic && id->device.removal_count != id->device.nic->removal_count;
}

/* If the id's address has moved to another interface, record that interface and return true. */
static bool follow_address(struct backend_id *id)
{
	int index = host_find(&id->path.local, id->path.scope);

	if (index < 0 || host_has_on(&id->path.local, id->device.ifindex))
		return false;
	id->device.ifindex = host_address_at(index)->ifindex;
	return true;
}

/* As on Linux, a child gets no event until it has been accepted. */
static void tell(struct backend_id *id, enum rdma_cm_event_type type)
{
	if (!id->is_muted)
		events_post_plain(id, type, 0);
}

static void check(struct backend_id *id)
{
	struct id_device *device = &id->device;

	if (!device->nic || id_has_ended(id))
		return;
	if (has_lost_device(id)) {
		id_stop(id, cm_close);
		id_set_state(id, ID_REMOVED);
		tell(id, RDMA_CM_EVENT_DEVICE_REMOVAL);
	} else if (follow_address(id) || device->failover_count != device->nic->failover_count) {
		device->failover_count = device->nic->failover_count;
		tell(id, RDMA_CM_EVENT_ADDR_CHANGE);
	}
}

/* Discarding a request frees its child, wherever in the list that is. */
static void check_all(struct timer *timer)
{
	for (struct list *node = manager.ids.next; node != &manager.ids; node = node->next) {
		struct backend_id *id = container_of(node, struct backend_id, in_all);

		events_discard_requests(id, has_lost_device);
		check(id);
	}
}

/* The addresses may be read in the middle of one of the CM's callbacks, so the loop does this. */
void hotplug_check_soon(void)
{
	manager.hotplug_timer.fire = check_all;
	if (manager.ids_in_use)
		timer_start(&control_shard->timers, &manager.hotplug_timer, 0);
}

/* Linux tells the ids that have resolved a route, and leaves their connections as they are. */
void hotplug_lose_neighbours(const struct nic *nic)
{
	list_for_each_entry(struct backend_id, id, &manager.ids, in_all)
		if (id->device.nic == nic && id->has_resolved_route && !id_has_ended(id))
			events_post_plain(id, RDMA_CM_EVENT_UNREACHABLE,
					  because(-ETIMEDOUT, "urcm inject has asked for that"));
}
