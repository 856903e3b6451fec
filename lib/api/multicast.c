/* Joining and leaving multicast groups, and attaching the id's QP to them. */
#include <stdlib.h>

#include "api/api.h"
#include "base/acks.h"
#include "wire/address.h"

struct group {
	struct list in_id; /* linked until the group is left */
	struct backend_group *backend;
	union address address;
	void *context;
	bool is_send_only;

	bool is_attached;
	union ibv_gid gid;
	uint16_t lid;

	unsigned fetched, acked;
};

static int join(struct id *id, const struct sockaddr *address, bool is_send_only, void *context)
{
	struct group *group = malloc(sizeof(*group));
	int err;

	if (!group)
		return -ENOMEM;
	*group = (struct group){ .context = context, .is_send_only = is_send_only };
	mutex_lock(&id->qp_lock);
	err = address_copy(&group->address, address)
		      ? backend_join(id->backend, address, is_send_only, group, &group->backend)
		      : check_address(address);
	if (err)
		free(group);
	else
		list_append(&id->groups, &group->in_id);
	id_unlock_qp(id);
	return err;
}

EXPORT int rdma_join_multicast_ex(struct rdma_cm_id *id,
				  struct rdma_cm_join_mc_attr_ex *mc_join_attr, void *context)
{
	WATCH_CALL(rdma_join_multicast, api_result);
	enum { BOTH = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS };
	const struct rdma_cm_join_mc_attr_ex *attr = mc_join_attr;
	struct id *sync_id = api_sync_id(id);
	int err;

	if (attr && attr->comp_mask > BOTH)
		return api_result(
			refuse(ENOTSUP, "comp_mask has unknown bits: %#x", attr->comp_mask));
	err = id_check(id) ?: refuse_null(attr);
	if (!err && (attr->comp_mask != BOTH || attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED))
		err = refuse(
			EINVAL,
			"comp_mask is %#x and must be %#x; join_flags is %u and must be 0 or 1",
			attr->comp_mask, BOTH, attr->join_flags);
	if (err)
		return api_result(err);
	err = join(id_of(id), attr->addr, attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
		   context);
	return api_result(err ? err : event_complete(sync_id));
}

EXPORT int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context)
{
	struct rdma_cm_join_mc_attr_ex attr = { RDMA_CM_JOIN_MC_ATTR_ADDRESS |
							RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
						RDMA_MC_JOIN_FLAG_FULLMEMBER, addr };

	return rdma_join_multicast_ex(id, &attr, context);
}

static void detach(const struct id *id, struct group *group)
{
	if (group->is_attached && id->rdma.qp)
		ibv_detach_mcast(id->rdma.qp, &group->gid, group->lid);
	group->is_attached = false;
}

void multicast_detach_qp(struct id *id)
{
	list_for_each_entry(struct group, group, &id->groups, in_id)
		detach(id, group);
}

void multicast_handle_event(struct id *id, struct group *group, struct rdma_cm_event *event)
{
	const struct ibv_ah_attr *to = &event->param.ud.ah_attr;

	event->param.ud.private_data = group->context;
	mutex_lock(&id->qp_lock);
	if (event->event == RDMA_CM_EVENT_MULTICAST_JOIN && id->rdma.qp && !group->is_send_only &&
	    list_is_linked(&group->in_id)) {
		group->gid = to->grh.dgid;
		group->lid = to->dlid;
		event->status = -ibv_attach_mcast(id->rdma.qp, &group->gid, group->lid);
		group->is_attached = !event->status;
		if (event->status)
			event->event = RDMA_CM_EVENT_MULTICAST_ERROR;
	}
	id_unlock_qp(id);
}

void multicast_acked(struct group *group)
{
	group->acked++;
}

static const char *unacked_event(const void *object)
{
	const struct group *group = object;

	return group->acked < group->fetched ? rdma_event_str(RDMA_CM_EVENT_MULTICAST_JOIN) : NULL;
}

/* Detach the group with @address, or any if that is NULL, and remove it from the id's list. */
static struct group *unlink_group(struct id *id, const struct sockaddr *address)
{
	struct group *found = NULL;

	mutex_lock(&id->qp_lock);
	list_for_each_entry(struct group, group, &id->groups, in_id) {
		if (!address || memcmp(&group->address, address, address_size(address)) == 0) {
			found = group;
			detach(id, group);
			list_remove(&group->in_id);
			break;
		}
	}
	id_unlock_qp(id);
	return found;
}

static void leave(struct id *id, struct group *group)
{
	group->fetched = backend_leave(id->backend, group->backend);
	acks_wait("rdma_leave_multicast", unacked_event, group);
	backend_free_group(group->backend);
	free(group);
}

void multicast_leave_all(struct id *id)
{
	/* Do not touch the QP: the program may have called ibv_destroy_qp() and left id->qp set. */
	id->rdma.qp = NULL;
	for (struct group *group; (group = unlink_group(id, NULL));)
		leave(id, group);
}

EXPORT int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *addr)
{
	WATCH_CALL(rdma_leave_multicast, api_result);
	struct group *group;
	int err = id_check(id) ?: check_address(addr);

	if (err)
		return api_result(err);
	group = unlink_group(id_of(id), addr);
	if (!group)
		return api_result(refuse(
			EADDRNOTAVAIL, "the id has not joined a group with exactly this sockaddr"));
	/* A synchronous id, or the callback that we are in, may be holding the group's event. */
	event_release(id_of(id));
	event_ack_dispatched(id_of(id));
	leave(id_of(id), group);
	return 0;
}
