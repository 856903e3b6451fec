/* The multicast groups that UD QPs are attached to. */
#include <stdlib.h>

#include "carrier/udp/groups.h"
#include "verbs/calls.h"

struct attachment {
	struct list in_all;
	struct table_node by_group;
	union ibv_gid group;
	struct soft_qp *qp;
	struct membership *membership;
};

static struct list attachments = LIST_INIT(attachments);
static struct table attachments_by_group;

NOINLINE bool multicast_receive(const struct packet *packet, const struct path *from)
{
	bool is_taken = false;

	table_for_key(node, &attachments_by_group, gid_hash(&from->local)) {
		const struct attachment *attachment =
			container_of(node, struct attachment, by_group);
		struct soft_qp *qp = attachment->qp;

		if (!gid_equal(&attachment->group, &from->local))
			continue;
		if (qp->blocks_own_multicast && packet->src_qpn == qp->core.domain.qpn &&
		    host_find(&from->remote, from->scope) >= 0)
			continue;
		shard_lock(qp_shard(qp));
		is_taken |=
			!endpoint_is_cut_off(&qp->core.endpoint) && qp_deliver(qp, packet, from);
		shard_unlock(qp_shard(qp));
	}
	if (!is_taken)
		drop_packet(DROP_NO_RECEIVER, from);
	return is_taken;
}

static struct attachment *find(const struct soft_qp *qp, const union ibv_gid *group)
{
	table_for_key(node, &attachments_by_group, gid_hash(group)) {
		struct attachment *attachment = container_of(node, struct attachment, by_group);

		if (attachment->qp == qp && gid_equal(&attachment->group, group))
			return attachment;
	}
	return NULL;
}

/* For the default NIC this is 0, which means any interface that the group is joined on. */
static unsigned interface_for(const struct soft_qp *qp)
{
	const struct nic *nic = port_nic(qp->first.ibv.context);

	return nic_is_default(nic) ? 0 : nic->interface.index;
}

/* Attaching again changes nothing. */
static int attach(struct soft_qp *qp, const union ibv_gid *group)
{
	struct attachment *attachment;
	int err;

	if (qp->core.type != IBV_QPT_UD)
		return refuse(EINVAL, "only a UD QP can be attached to a group");
	if (!gid_is_multicast(group))
		return refuse(EINVAL, "the GID %s is not a multicast address",
			      gid_text(group).text);
	if (!qp_is_live(qp))
		return refuse(EINVAL, "the QP was made before a fork, and belongs to the parent");
	if (find(qp, group))
		return 0;
	attachment =
		attachments_by_group.count < MAX_OBJECTS ? calloc(1, sizeof(*attachment)) : NULL;
	err = attachment ? group_join(group, interface_for(qp), &attachment->membership) : -ENOMEM;
	if (err) {
		free(attachment);
		return err;
	}
	attachment->group = *group;
	attachment->qp = qp;
	list_append(&attachments, &attachment->in_all);
	table_insert(&attachments_by_group, &attachment->by_group, gid_hash(group));
	qp->group_count++;
	return 0;
}

static int detach(struct attachment *attachment)
{
	if (!attachment)
		return refuse(EINVAL, "the QP is not attached to that group");
	attachment->qp->group_count--;
	group_leave(attachment->membership);
	table_remove(&attachments_by_group, &attachment->by_group);
	list_remove(&attachment->in_all);
	free(attachment);
	return 0;
}

void multicast_detach_all(struct soft_qp *qp)
{
	if (!qp->group_count)
		return;
	list_for_each_entry(struct attachment, attachment, &attachments, in_all)
		if (attachment->qp == qp)
			detach(attachment);
}

EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	int err = refuse_null(gid) ?: qp_check(qp);

	return verbs_errno(err ? err : LOCKED(attach(soft_qp(qp), gid)));
}

EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	int err = refuse_null(gid) ?: qp_check(qp);

	return verbs_errno(err ? err : LOCKED(detach(find(soft_qp(qp), gid))));
}
