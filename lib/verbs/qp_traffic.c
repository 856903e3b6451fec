/* A QP's traffic: packets to and from its transport, and the completions and events that follow. */
#include "base/log.h"
#include "base/names.h"
#include "base/tally.h"
#include "carrier/shm/shm.h"
#include "transport/migration.h"
#include "verbs/calls.h"
#include "verbs/direct_wake.h"
#include "verbs/short_cut.h"
#include "verbs/xrc.h"

static struct soft_qp *owner_of(struct qp *core)
{
	return container_of(core, struct soft_qp, core);
}

void qp_wake(struct qp *core)
{
	struct soft_qp *qp = owner_of(core);

	shard_defer(qp_shard(qp), &qp->transmit);
}

/* The transport is in the middle of a step here, so the QP fails later, in transmit(). */
void qp_add_completion(struct qp *core, struct ibv_cq *cq, const struct ibv_wc *wc, bool solicited)
{
	if (wc->status)
		tally_add(wc->status == IBV_WC_WR_FLUSH_ERR ? TALLY_FLUSHES : TALLY_ERRORS, 1);
	if (cq_add(cq, wc, solicited) || core->attr.qp_state == IBV_QPS_ERR)
		return;
	owner_of(core)->has_lost_completion = true;
	short_cut_review(owner_of(core));
	qp_wake(core);
}

HOT static void complete_send(struct qp *core, const struct ibv_wc *wc)
{
	qp_add_completion(core, owner_of(core)->first.ibv.send_cq, wc, false);
}

/* An XRC queue has its own CQ, and may be destroyed while a message to it is under way. */
HOT static void complete_recv(struct qp *core, const struct ibv_wc *wc, bool solicited)
{
	const struct soft_qp *qp = owner_of(core);
	const struct soft_srq *srq;

	if (!qp->xrc_domain)
		qp_add_completion(core, qp->first.ibv.recv_cq, wc, solicited);
	else if ((srq = srq_find(qp, core->responder.srqn)))
		qp_add_completion(core, srq->cq, wc, solicited);
}

static void raise_event(struct qp *core, enum ibv_event_type type)
{
	struct ibv_async_event event = { .event_type = type };

	if (type == IBV_EVENT_PATH_MIG && core->alternate.patience_ns)
		process_qp_has_migrated(core->domain.qpn);
	if (type == IBV_EVENT_SRQ_LIMIT_REACHED) {
		struct soft_srq *srq = container_of(core->rq, struct soft_srq, rq);

		event.element.srq = &srq->ibv;
		async_raise(srq->ibv.context, event, &srq->async);
		return;
	}
	list_for_each_entry(struct qp_handle, handle, &owner_of(core)->handles, in_qp) {
		event.element.qp = &handle->ibv;
		async_raise(handle->ibv.context, event, &handle->async);
	}
	xrc_raise(owner_of(core), type);
}

static struct recv_queue *find_srq(struct qp *core, uint32_t srqn)
{
	struct soft_srq *srq = srq_find(owner_of(core), srqn);

	return srq ? &srq->rq : NULL;
}

static void trace(struct qp *core, enum ibv_qp_state old, enum ibv_wc_status cause)
{
	tally_add(TALLY_CONNECTIONS,
		  core->attr.qp_state == IBV_QPS_RTR && core->type != IBV_QPT_UD);
	short_cut_review(owner_of(core));
	if (cause)
		xrc_relay_follow(owner_of(core));
	log_debug("qp %#x: %s -> %s%s%s", core->domain.qpn, qp_state_name(old),
		  qp_state_name(core->attr.qp_state), cause ? ": " : "",
		  cause ? wc_status_name(cause) : "");
}

/* QPs bind and invalidate memory windows. While any exist, each QP's work takes this lock. */
static struct lock windows_lock = LOCK_INIT(LOCK_MEMORY_WINDOWS);

static void lock_windows(void)
{
	if (window_count)
		lock_take(&windows_lock);
}

static void unlock_windows(void)
{
	if (window_count)
		lock_release(&windows_lock);
}

/* Receiving */

bool qp_deliver(struct soft_qp *qp, const struct packet *packet, const struct path *from)
{
	bool is_taken;

	lock_windows();
	is_taken = qp->core.strict ? strict_receive(&qp->core, packet, from)
				   : qp_receive(&qp->core, packet, from);
	unlock_windows();
	direct_wake_update(qp, false);
	qp->received_packets += is_taken;
	qp->received_bytes += is_taken ? packet->length : 0;
	return is_taken;
}

/* A QP that has no peer yet is left to drop the packet for being in the wrong state. */
static bool is_from_peer(const struct qp *qp, const struct packet *packet, const struct path *from)
{
	if (qp->type == IBV_QPT_UD || qp->attr.qp_state < IBV_QPS_RTR)
		return true;
	if (carrier_kind_of(from) != carrier_kind_of(&qp->path))
		return because(false, "its address vector leads to another host than the sender's");
	if ((packet->marks ^ qp->path.marks) & MARK_ROCE_V1)
		return because(false, "one end's GID is RoCE v1, and the other's is RoCE v2");
	if (from->peer != PEER_OTHER_HOST)
		return shm_is_in(qp->attr.dest_qp_num, from->peer) ||
		       because(false, "its dest_qp_num %#x is not in the sender's process",
			       qp->attr.dest_qp_num);
	return path_same_ends(&qp->path, from) || migration_is_requested(qp, packet, from) ||
	       because(false, "it is from %s to %s, and the QP's address vector has other GIDs",
		       gid_text(&from->remote).text, gid_text(&from->local).text);
}

/* A packet that asks an armed QP to migrate has the P_Key of the alternate path. */
bool qp_shares_partition(const struct soft_qp *qp, const struct packet *packet)
{
	return pkeys_match(packet->pkey, qp->core.pkey) ||
	       (qp->core.attr.path_mig_state == IBV_MIG_ARMED && packet->mig_req &&
		pkeys_match(packet->pkey, qp->core.alternate.pkey)) ||
	       because(false, "the packet has P_Key %#06x, and the QP has %#06x", packet->pkey,
		       qp->core.pkey);
}

COLD static bool drop(struct endpoint *endpoint, enum drop_reason reason, const struct path *from)
{
	if (endpoint)
		endpoint->drops[reason]++;
	if (endpoint && reason != DROP_UNEXPECTED)
		explain("QP %#x drops a packet", (uint32_t)endpoint->by_number.key);
	drop_packet(reason, from);
	return false;
}

/* Drops the packet if it returns false. */
static bool is_welcome(struct soft_qp *qp, const struct packet *packet, const struct path *from)
{
	if (!is_from_peer(&qp->core, packet, from))
		return drop(&qp->core.endpoint, DROP_WRONG_SENDER, from);
	return qp_shares_partition(qp, packet) || drop(&qp->core.endpoint, DROP_BAD_PKEY, from);
}

NOINLINE static bool receive_at_target(struct soft_qp *qp, const struct packet *packet,
				       const struct path *from)
{
	if (qp->relay && packet_traits(packet) & PACKET_RESPONSE &&
	    xrc_relay_response(qp, packet, from->peer))
		return true;
	return is_welcome(qp, packet, from) && (xrc_relay_request(qp, packet, from) ||
						drop(&qp->core.endpoint, DROP_UNEXPECTED, from));
}

HOT NOINLINE bool qps_receive(struct shard *shard, const struct packet *packet,
			      const struct path *from)
{
	struct endpoint *endpoint = endpoint_find(&shard->endpoints, packet->dest_qpn);
	struct soft_qp *qp;

	assert(shard_is_locked(shard));
	if (!endpoint)
		return !xrc_take_message(packet, from) && drop(NULL, DROP_NO_RECEIVER, from);
	qp = container_of(endpoint, struct soft_qp, core.endpoint);
	if (qp->xrc_domain)
		return receive_at_target(qp, packet, from);
	return is_welcome(qp, packet, from) &&
	       (qp_deliver(qp, packet, from) || drop(endpoint, DROP_UNEXPECTED, from));
}

/* Sending */

HOT static void send_packets(struct soft_qp *qp)
{
	assert(shard_is_locked(qp_shard(qp)));
	if (qp->has_lost_completion) {
		qp->has_lost_completion = false;
		qp_fail_fatally(&qp->core, "its CQ has overflowed");
	}
	direct_wake_update(qp, true);
	lock_windows();
	qp_transmit(&qp->core);
	unlock_windows();
	if (!qp->core.endpoint.known.short_cut_state)
		short_cut_review(qp);
	if (qp->core.requester.cursor != qp->core.sq.tail || qp->core.attr.qp_state != IBV_QPS_RTS)
		direct_wake_update(qp, false);
}

static void transmit(struct task *task)
{
	struct soft_qp *qp = container_of(task, struct soft_qp, transmit);

	if (!short_cut_transmit(qp))
		send_packets(qp);
}

static void resume(struct task *task)
{
	send_packets(container_of(task, struct soft_qp, core.endpoint.resume));
}

void qp_attach(struct soft_qp *qp, struct shard *shard)
{
	static const struct qp_ops ops = { qp_wake,	complete_send, complete_recv,
					   raise_event, find_srq,      trace };
	const struct ibv_qp *ibv = &qp->first.ibv;

	qp->core = (struct qp){ .ops = &ops,
				.endpoint = { carriers, shard, .resume.run = resume,
					      .receive_usual = short_cut_receive,
					      .path = &qp->core.path,
					      .is_port_down = &qp->device->nic->is_forced_down },
				.timers = &shard->timers,
				.domain = { &regions, pd_protection(ibv->pd) },
				.rq = ibv->srq ? &soft_srq(ibv->srq)->rq : NULL,
				.type = ibv->qp_type,
				.pkey = adapter.pkeys[0] };
	qp->transmit.run = transmit;
}
