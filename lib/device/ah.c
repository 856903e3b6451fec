/* Address vectors and address handles. */
#include <stdlib.h>

#include "device/internal.h"
#include "host/addresses.h"
#include "wire/grh.h"

/* The route is asked only whether there is one: the hop limit and the MTU are the program's. */
static int choose_carrier(struct path *path)
{
	struct path route = *path;
	enum ibv_mtu mtu;
	int err;

	if (gid_is_ipv4(&path->local) != gid_is_ipv4(&path->remote))
		return -EINVAL;
	/* A group is reached through the interface of the source address, even on this host. */
	if (gid_is_multicast(&path->remote)) {
		path->slot = SLOT_OTHER_HOST;
		return fabric_expose(path);
	}
	err = host_route(&route, &mtu);
	if (err)
		return err;
	path->scope = route.scope;
	path->slot = route.slot;
	return path->slot == SLOT_OTHER_HOST ? fabric_expose(path) : 0;
}

int ah_resolve(const struct ibv_ah_attr *attr, struct path *path)
{
	const struct host_address *source = host_address_at(attr->grh.sgid_index);

	/* An Ethernet port has no LIDs, so there has to be a GRH. */
	if (!attr->is_global || attr->port_num != DEVICE_PORT || gid_is_any(&attr->grh.dgid))
		return -EINVAL;
	if (!source)
		return attr->grh.sgid_index < HOST_MAX_ADDRESSES ? -ENODATA : -EINVAL;
	*path = (struct path){ .local = source->gid,
			       .remote = attr->grh.dgid,
			       .scope = host_scope(source),
			       .flow_label = attr->grh.flow_label,
			       .slot = SLOT_NOWHERE,
			       .traffic_class = attr->grh.traffic_class,
			       .hop_limit = attr->grh.hop_limit };
	return host_find(&path->remote, path->scope) < 0 || host_forces_wire()
		       ? choose_carrier(path)
		       : 0;
}

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	int err = attr ? pd_check(pd) : -EINVAL;
	struct soft_ah *ah = err ? verbs_null(err) : calloc(1, sizeof(*ah));

	if (!ah)
		return NULL;
	ah->ibv = (struct ibv_ah){ .context = pd->context, .pd = pd };
	engine_lock();
	err = ah_resolve(attr, &ah->path);
	if (!err)
		err = handle_add(&ah->handle, OBJECT_AH, &ah->ibv.handle);
	if (!err)
		pd_add_users(pd, 1);
	engine_unlock();
	if (err) {
		free(ah);
		return verbs_null(err);
	}
	return &ah->ibv;
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	int err = ah ? handle_check(&soft_ah(ah)->handle, ah->handle) : -EINVAL;

	if (err)
		return verbs_errno(err);
	engine_lock();
	handle_remove(&soft_ah(ah)->handle, OBJECT_AH);
	pd_add_users(ah->pd, -1);
	engine_unlock();
	free(soft_ah(ah));
	return 0;
}

EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
			       struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	struct path from;
	int index;

	if (port_num != DEVICE_PORT || !wc || !(wc->wc_flags & IBV_WC_GRH) || !grh || !attr ||
	    !grh_decode(&from, (const uint8_t *)grh))
		return verbs_minus_one(-EINVAL);
	engine_lock();
	index = host_adopt(&from.local, 0);
	engine_unlock();
	if (index < 0)
		return verbs_minus_one(-EINVAL);
	*attr = (struct ibv_ah_attr){ .grh = { .dgid = from.remote,
					       .flow_label = from.flow_label,
					       .sgid_index = index,
					       .hop_limit = from.hop_limit,
					       .traffic_class = from.traffic_class },
				      .sl = wc->sl,
				      .is_global = 1,
				      .port_num = port_num };
	return 0;
}

EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
					    struct ibv_grh *grh, uint8_t port_num)
{
	struct ibv_ah_attr attr;

	if (!pd)
		return verbs_null(-EINVAL);
	return ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attr)
		       ? NULL
		       : ibv_create_ah(pd, &attr);
}
