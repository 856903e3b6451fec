/* Address vectors and address handles. */
#include <stdlib.h>

#include "carrier/udp/port.h"
#include "verbs/calls.h"
#include "wire/grh.h"

static const struct object_type ah_type = { "AH", free };

/* Only the existence of a route is checked. The program chooses the hop limit and the MTU. */
static int choose_carrier(struct path *path)
{
	struct path route = *path;
	enum ibv_mtu mtu;
	int err;

	if (gid_is_ipv4(&path->local) != gid_is_ipv4(&path->remote))
		return refuse(EINVAL,
			      "the source GID %s and the dgid %s are of different IP versions",
			      gid_text(&path->local).text, gid_text(&path->remote).text);
	/* A group is reached through the interface of the source address, even on this host. */
	if (gid_is_multicast(&path->remote)) {
		path->peer = PEER_OTHER_HOST;
		return udp_port_open(path, ROCE_PORT);
	}
	err = host_route(&route, &mtu);
	if (err)
		return because(err, "the kernel gives no route from %s to the dgid %s",
			       gid_text(&path->local).text, gid_text(&path->remote).text);
	path->scope = route.scope;
	path->peer = route.peer;
	return path->peer == PEER_OTHER_HOST ? udp_port_open(path, ROCE_PORT) : 0;
}

static int check_vector(const struct ibv_ah_attr *attr)
{
	if (!attr->is_global)
		return refuse(EINVAL, "is_global is 0, but an Ethernet port has no LIDs and needs "
				      "a GRH; give the program a GID index, such as 0");
	if (gid_is_any(&attr->grh.dgid))
		return refuse(EINVAL,
			      "the dgid is zero; the peer may have chosen an empty GID entry");
	return port_check_number(attr->port_num);
}

int ah_resolve(const struct ibv_context *context, const struct ibv_ah_attr *attr, struct path *path)
{
	struct gid_entry source;
	int err = check_vector(attr) ?: port_check_present(port_nic(context)) ?: port_read_gid(context, attr->grh.sgid_index, &source);

	if (err)
		return err;
	*path = (struct path){ .local = source.gid,
			       .remote = attr->grh.dgid,
			       .scope = gid_is_link_local(&source.gid) ? source.ifindex : 0,
			       .flow_label = attr->grh.flow_label,
			       .peer = PEER_UNKNOWN,
			       .traffic_class = attr->grh.traffic_class,
			       .hop_limit = attr->grh.hop_limit };
	return host_find(&path->remote, path->scope) < 0 || host.forces_wire ? choose_carrier(path)
									     : 0;
}

static int publish(struct soft_ah *ah, const struct ibv_ah_attr *attr)
{
	int err = process_enter_again();

	if (!err)
		err = ah_resolve(ah->ibv.context, attr, &ah->path);
	if (!err)
		err = handle_add(&ah->handle, OBJECT_AH, &ah->ibv.handle);
	if (!err)
		pd_add_users(ah->ibv.pd, OBJECT_AH, 1);
	return err;
}

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	int err = refuse_null(attr) ?: pd_check(pd);
	struct soft_ah *ah = err ? verbs_null(err) : calloc(1, sizeof(*ah));

	if (!ah)
		return NULL;
	ah->ibv = (struct ibv_ah){ .context = pd->context, .pd = pd };
	err = LOCKED_WITH_RETRIES(publish(ah, attr));
	if (err) {
		free(ah);
		return verbs_null(err);
	}
	lifetime_begin(&ah_type, ah);
	return &ah->ibv;
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	int err = object_check(ah, soft_ah, "AH");

	if (err || POSTPONED(ibv_destroy_ah, ah))
		return verbs_errno(err);
	control_lock();
	handle_remove(&soft_ah(ah)->handle, OBJECT_AH);
	pd_add_users(ah->pd, OBJECT_AH, -1);
	control_unlock();
	lifetime_end(&ah_type, ah);
	return 0;
}

static int index_of_source(const struct ibv_context *context, const union ibv_gid *gid)
{
	int index = host_adopt(gid, 0);

	if (index < 0)
		return refuse(EINVAL, "the GRH's destination %s is not an address of this host",
			      gid_text(gid).text);
	return host_gid_index(port_nic(context), gid, 0);
}

EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
			       struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	int index, err = refuse_null(context) ?: port_check_number(port_num) ?: refuse_null(wc) ?: refuse_null(grh) ?: refuse_null(attr);
	struct path from;

	if (err)
		return verbs_minus_one(err);
	if (!(wc->wc_flags & IBV_WC_GRH))
		return verbs_minus_one(refuse(EINVAL, "wc_flags lacks IBV_WC_GRH"));
	if (!grh_decode(&from, (const uint8_t *)grh))
		return verbs_minus_one(refuse(
			EINVAL, "grh holds no IP header; it is the first 40 bytes of the receive"));
	index = LOCKED(index_of_source(context, &from.local));
	if (index < 0)
		return verbs_minus_one(index);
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
	struct ibv_ah_attr attr = { 0 };

	if (!pd)
		return verbs_null(refuse_null(pd));
	return ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attr)
		       ? NULL
		       : ibv_create_ah(pd, &attr);
}
