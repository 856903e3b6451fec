/* Address vectors and address handles. */
#include <stdlib.h>

#include "base/clock.h"
#include "carrier/udp/port.h"
#include "host/neighbour.h"
#include "verbs/calls.h"
#include "wire/grh.h"

/* How long Linux waits for the MAC address of a RoCE address vector. */
#define NEIGHBOUR_WAIT_NS NS_PER_S

static const struct object_type ah_type = { "AH", free };

int ah_resolve(struct soft_device *device, const struct ibv_ah_attr *attr, struct path *path)
{
	struct nic *nic = port_nic(device);
	int err = port_check_number(attr->port_num) ?: port_check_present(nic);

	if (!err)
		err = av_resolve(nic, attr, path);
	if (err || path->peer != PEER_OTHER_HOST || gid_is_any(&path->remote))
		return err;
	return udp_port_open(path, ROCE_PORT);
}

/* A vector that is bad for another reason is left for ah_resolve() to refuse. */
int ah_await_neighbour(struct soft_device *device, const struct ibv_ah_attr *attr)
{
	uint64_t deadline_ns;
	struct path path;

	if (!strict_has(STRICT_NEIGHBOUR) || adapter_is_infiniband() ||
	    LOCKED(av_resolve(port_nic(device), attr, &path)) || path.peer != PEER_OTHER_HOST ||
	    gid_is_any(&path.remote) || gid_is_multicast(&path.remote))
		return 0;
	for (deadline_ns = clock_now_ns() + NEIGHBOUR_WAIT_NS; !neighbour_is_known(&path);
	     pause_briefly())
		if (clock_now_ns() > deadline_ns)
			return strict_refuse(STRICT_NEIGHBOUR, ETIMEDOUT,
					     "no neighbour answers for the dgid %s",
					     gid_text(&path.remote).text);
	return 0;
}

static void add_users(const struct soft_ah *ah, int count)
{
	pd_add_users(ah->ibv.pd, OBJECT_AH, count);
	gid_table_add_users(&ah->device->nic->gids, ah->gid_index, count);
}

static int publish(struct soft_ah *ah, const struct ibv_ah_attr *attr)
{
	int err = process_enter_again();

	if (!err)
		err = ah_resolve(ah->device, attr, &ah->path);
	if (!err)
		err = handle_add(&ah->handle, OBJECT_AH, &ah->ibv.handle);
	if (!err)
		add_users(ah, 1);
	return err;
}

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	WATCH_CALL(ibv_create_ah, verbs_null);
	int err = refuse_null(attr) ?: pd_check(pd);
	struct soft_ah *ah = err ? verbs_null(err) : calloc(1, sizeof(*ah));

	if (!ah)
		return NULL;
	ah->ibv = (struct ibv_ah){ .context = pd->context, .pd = pd };
	ah->device = soft_device(pd->context->device);
	ah->gid_index = attr->grh.sgid_index;
	err = ah_await_neighbour(ah->device, attr) ?: LOCKED_WITH_RETRIES(publish(ah, attr));
	if (err) {
		free(ah);
		return verbs_null(err);
	}
	lifetime_begin(&ah_type, ah);
	return &ah->ibv;
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	WATCH_CALL(ibv_destroy_ah, verbs_errno);
	int err = object_check(ah, soft_ah, "AH");

	if (err || POSTPONED(ibv_destroy_ah, ah))
		return verbs_errno(err);
	control_lock();
	handle_remove(&soft_ah(ah)->handle, OBJECT_AH);
	add_users(soft_ah(ah), -1);
	control_unlock();
	lifetime_end(&ah_type, ah);
	return 0;
}

static int describe_roce_sender(struct soft_device *device, const struct path *from,
				struct ibv_ah_attr *attr)
{
	if (host_adopt(&from->local, 0) < 0)
		return refuse(EINVAL, "the GRH's destination %s is not an address of this host",
			      gid_text(&from->local).text);
	*attr = av_describe(port_nic(device), from);
	return 0;
}

static int describe_sender(struct soft_device *device, const struct ibv_wc *wc,
			   const struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	struct path from;

	*attr = (struct ibv_ah_attr){ .port_num = DEVICE_PORT };
	if (!(wc->wc_flags & IBV_WC_GRH))
		return adapter_is_infiniband() ? 0 : refuse(EINVAL, "wc_flags lacks IBV_WC_GRH");
	if (!grh || !grh_decode(&from, (const uint8_t *)grh))
		return refuse(EINVAL,
			      "grh holds no header; it is the first 40 bytes of the receive");
	if (!adapter_is_infiniband())
		return LOCKED(describe_roce_sender(device, &from, attr));
	attr->is_global = true;
	attr->grh = (struct ibv_global_route){ from.remote, from.flow_label, 0, from.hop_limit,
					       from.traffic_class };
	return 0;
}

EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
			       struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	int err = refuse_null(context) ?: port_check_number(port_num);

	if (!err)
		err = refuse_null(wc) ?: refuse_null(attr);
	if (!err)
		err = describe_sender(soft_device(context->device), wc, grh, attr);
	if (err)
		return verbs_minus_one(err);
	attr->dlid = wc->slid;
	attr->sl = wc->sl;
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
