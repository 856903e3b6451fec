#include "device/direct_write.h"

/* Captures, faults and checks need a packet for each request. */
static struct link *usable_link(struct soft_qp *qp)
{
	const struct fabric *fabric = qp->driver->fabric;

	if (qp->core.type != IBV_QPT_RC || qp->is_watched || fabric->capture.id ||
	    fabric->faults.are_on || qp->core.attr.path_mig_state != IBV_MIG_MIGRATED)
		return NULL;
	return peers_find(&qp->sender.shard->peers, qp->core.path.peer);
}

/* A window can be invalidated at any time, which would not revoke the grant. */
NOINLINE void direct_write_allow(struct soft_qp *qp, const struct packet *packet)
{
	struct link *link = qp_shard(qp)->polling.is_loop_receiving ? usable_link(qp) : NULL;
	const struct qp *core = &qp->core;
	const struct region *region;

	if (!link || !link->theirs || core->responder.has_sent_nak ||
	    !(core->attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE))
		return;
	region = memory_find(&core->domain, packet->rkey, packet->address, packet->length,
			     IBV_ACCESS_REMOTE_WRITE);
	if (region && !region->pager && !region->window_type)
		grants_give(link,
			    &(struct grant_terms){ core->domain.qpn, region->key, region->iova,
						   region->length, region->base },
			    &(struct given){ { qp_half(core, QP_REQUESTER), region },
					     &qp->received_bytes });
}

/* A loop that is awake has masked its doorbell, and then the ring is the quicker. */
bool direct_write_make(struct qp *core, uint32_t rkey, uint64_t address, const struct span *payload)
{
	struct link *link = usable_link(container_of(core, struct soft_qp, core));
	uint32_t qpn = core->attr.dest_qp_num;

	if (!link || !link->theirs || payload->count != 1 || payload->pager ||
	    !payload->pieces[0].iov_len ||
	    load_relaxed(&link->theirs->doorbell.mask) & TRAFFIC_ONE_SIDED)
		return false;
	/* The peer grants on the link that it sends on, which may be a twin of ours. */
	if (!list_is_empty(&link->twins))
		link = container_of(link->twins.next, struct link, twins);
	return grants_write(link, qpn, rkey, address, payload->pieces[0]);
}
