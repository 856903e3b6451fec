/* The multicast groups that UD QPs are attached to. */
#include <stdlib.h>

#include "carrier/udp/groups.h"
#include "verbs/calls.h"

struct attachment {
	struct list in_all;
	struct table_node by_group;
	union ibv_gid gid, group; /* as the program names it, and the IP group that carries it */
	struct soft_qp *qp;
	struct membership *membership;
};

static struct list attachments = LIST_INIT(attachments);
static struct table attachments_by_group;

NOINLINE bool multicast_receive(const struct packet *packet, const struct path *from)
{
	enum drop_reason reason = DROP_NO_RECEIVER;
	struct path to_gid = *from;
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
		to_gid.local = attachment->gid;
		shard_lock(qp_shard(qp));
		if (!qp_shares_partition(qp, packet))
			reason = DROP_BAD_PKEY;
		else if (!endpoint_is_cut_off(&qp->core.endpoint))
			is_taken |= qp_deliver(qp, packet, &to_gid);
		shard_unlock(qp_shard(qp));
	}
	if (!is_taken)
		drop_packet(reason, from);
	return is_taken;
}

static union ibv_gid group_of(const struct soft_qp *qp, const union ibv_gid *gid)
{
	return adapter_is_infiniband() ? subnet_group_of(&port_nic(qp->device)->subnet, gid) : *gid;
}

static struct attachment *find(const struct soft_qp *qp, const union ibv_gid *gid)
{
	union ibv_gid group = group_of(qp, gid);

	table_for_key(node, &attachments_by_group, gid_hash(&group)) {
		struct attachment *attachment = container_of(node, struct attachment, by_group);

		if (attachment->qp == qp && gid_equal(&attachment->gid, gid))
			return attachment;
	}
	return NULL;
}

/*
 * For the default NIC on Ethernet this is 0, which means any interface that the group is joined on.
 */
static unsigned interface_for(const struct soft_qp *qp)
{
	const struct nic *nic = port_nic(qp->device);

	return nic_is_default(nic) && !adapter_is_infiniband() ? 0 : nic->interface.index;
}

/* Attaching again changes nothing. */
static int attach(struct soft_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	union ibv_gid group = group_of(qp, gid);
	struct attachment *attachment;
	int err;

	if (qp->core.type != IBV_QPT_UD)
		return refuse(EINVAL, "only a UD QP can be attached to a group");
	if (!gid_is_multicast(gid))
		return refuse(EINVAL, "the GID %s is not a multicast address", gid_text(gid).text);
	if (adapter_is_infiniband() && !lid_is_multicast(lid))
		return refuse(EINVAL, "lid is %#x, and an MLID is from 0xc000 to 0xfffe", lid);
	if (!qp_is_live(qp))
		return refuse(EINVAL, "the QP was made before a fork, and belongs to the parent");
	if (find(qp, gid))
		return 0;
	attachment =
		attachments_by_group.count < MAX_OBJECTS ? calloc(1, sizeof(*attachment)) : NULL;
	err = attachment ? group_join(&group, interface_for(qp), &attachment->membership) : -ENOMEM;
	if (err) {
		free(attachment);
		return err;
	}
	attachment->gid = *gid;
	attachment->group = group;
	attachment->qp = qp;
	list_append(&attachments, &attachment->in_all);
	table_insert(&attachments_by_group, &attachment->by_group, gid_hash(&group));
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
	WATCH_CALL(ibv_attach_mcast, verbs_errno);
	int err = refuse_null(gid) ?: qp_check(qp);

	return verbs_errno(err ? err : LOCKED(attach(soft_qp(qp), gid, lid)));
}

EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	WATCH_CALL(ibv_detach_mcast, verbs_errno);
	int err = refuse_null(gid) ?: qp_check(qp);

	return verbs_errno(err ? err : LOCKED(detach(find(soft_qp(qp), gid))));
}
