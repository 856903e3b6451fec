/* Deputies, which execute the requests that another process's target has for our SRQs. */
#include "carrier/shm/shm.h"
#include "transport/message.h"
#include "verbs/calls.h"
#include "verbs/xrc.h"

/* A deputy's completions have its target's number. Its own is known only to the owner. */
static struct soft_qp *find(uint16_t slot, uint32_t target_qpn)
{
	list_for_each_entry(struct soft_qp, qp, &XRC_SHARD->qps, in_shard)
		if (qp->is_deputy && qp->owner_slot == slot && qp->core.domain.qpn == target_qpn)
			return qp;
	return NULL;
}

static struct soft_qp *create(uint16_t slot, const struct xrc_message *message)
{
	struct xrc_domain *domain = xrc_find_domain(message->file);
	struct soft_qp *qp = domain ? qp_create_hidden(domain) : NULL;

	if (!qp)
		return NULL;
	if (qp_table_add(qp)) {
		qp_put(qp);
		return NULL;
	}
	qp->is_deputy = true;
	qp->owner_slot = slot;
	qp->core.domain.qpn = qp->core.attr.dest_qp_num = message->qpn;
	qp->core.path.peer = slot;
	qp->core.pkey = PKEY_DEFAULT;
	qp->core.attr.qp_state = IBV_QPS_RTR;
	return qp;
}

/* A receive that a message had begun to fill is flushed. */
static void dismiss(struct soft_qp *deputy)
{
	qp_modify(&deputy->core, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
	qp_table_remove(deputy);
	qp_put(deputy);
}

static void update(struct qp *core, const struct xrc_message *message)
{
	enum { RNR_TIMER_MASK = 0x1f, SMALLEST_MTU = 256 };

	core->attr.qp_access_flags = message->attr.qp_access_flags;
	core->attr.max_dest_rd_atomic = message->attr.max_dest_rd_atomic;
	core->attr.min_rnr_timer = message->attr.min_rnr_timer & RNR_TIMER_MASK;
	core->segment_size = MIN(MAX(message->segment_size, SMALLEST_MTU), SHM_SEGMENT_SIZE);
	if (message->kind != XRC_APPOINT)
		return;
	message_reset(core);
	core->responder.expected_psn = message->psn & PSN_MASK;
	core->responder.msn = message->msn;
	core->responder.has_sent_nak = false;
}

void xrc_serve_owner(uint16_t slot, struct xrc_message *message)
{
	struct soft_qp *deputy = find(slot, message->qpn);

	shard_lock(XRC_SHARD);
	if (!deputy && message->kind == XRC_APPOINT)
		deputy = create(slot, message);
	if (deputy && message->kind == XRC_DISMISS)
		dismiss(deputy);
	else if (deputy)
		update(&deputy->core, message);
	if (message->kind == XRC_APPOINT) {
		message->kind = XRC_DEPUTY;
		message->value = deputy ? (int32_t)deputy->core.endpoint.by_number.key : 0;
		xrc_send(slot, message);
	}
	shard_unlock(XRC_SHARD);
}

void xrc_dismiss_deputies(const struct xrc_domain *domain, uint16_t slot)
{
	shard_lock(XRC_SHARD);
	list_for_each_entry(struct soft_qp, qp, &XRC_SHARD->qps, in_shard) {
		if (!qp->is_deputy || (qp->xrc_domain != domain && qp->owner_slot != slot))
			continue;
		if (domain)
			xrc_send(qp->owner_slot,
				 &(struct xrc_message){ XRC_DEPUTY, qp->core.domain.qpn });
		dismiss(qp);
	}
	shard_unlock(XRC_SHARD);
}
