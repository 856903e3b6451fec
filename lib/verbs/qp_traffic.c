#include "verbs/qp_traffic.h"

#include "base/log.h"
#include "base/names.h"
#include "base/tally.h"
#include "verbs/calls.h"
#include "verbs/direct_wake.h"

static struct soft_qp *owner_of(struct qp *core)
{
	return container_of(core, struct soft_qp, core);
}

/* Whether urcm inject has cut the QP off or taken its port down. */
static bool is_cut_off(const struct soft_qp *qp)
{
	return qp->is_cut || qp->device->nic->is_forced_down;
}

/* The same, and if so this counts a lost packet. */
COLD static bool loses_packet(struct soft_qp *qp, const struct path *path)
{
	if (!is_cut_off(qp))
		return false;
	qp->drops[DROP_INJECTED]++;
	drop_packet(&qp->driver->fabric->drops, DROP_INJECTED, path);
	return true;
}

HOT static int reserve(struct qp *core, const struct path *to, const struct packet *packet,
		       size_t size, struct room *room)
{
	if (owner_of(core)->is_watched && loses_packet(owner_of(core), to))
		return because(-ENETDOWN, "urcm inject has cut the QP off");
	return fabric_reserve(&owner_of(core)->sender, to, packet, size, room);
}

HOT static void commit(struct qp *core)
{
	fabric_commit(&owner_of(core)->sender);
}

HOT static uint8_t *reserve_fast(struct qp *core, size_t size)
{
	if (owner_of(core)->is_watched && is_cut_off(owner_of(core)))
		return NULL;
	return carrier_reserve_fast(&owner_of(core)->sender, core->path.peer, size);
}

HOT static void commit_fast(struct qp *core, uint32_t psn, uint8_t opcode)
{
	bool is_ack = opcode == OP_ACK, is_response = is_ack || opcode == OP_READ_ONLY;
	struct board_packet packet = { core->attr.dest_qp_num, psn,
				       is_response ? BOARD_SENDS : BOARD_RECEIVES, is_ack };

	carrier_commit_fast(&owner_of(core)->sender, opcode == OP_READ_REQUEST ? NULL : &packet);
}

static bool is_in_transit(struct qp *core)
{
	return carrier_is_in_transit(&owner_of(core)->sender, &core->path,
				     core->requester.unacked_psn);
}

static void wake(struct qp *core)
{
	struct soft_qp *qp = owner_of(core);

	shard_defer(qp_shard(qp), &qp->transmit);
}

/* The transport is in the middle of a step here, so the QP fails later, in transmit(). */
static void add_completion(struct qp *core, struct ibv_cq *cq, const struct ibv_wc *wc,
			   bool solicited)
{
	if (wc->status)
		tally_add(wc->status == IBV_WC_WR_FLUSH_ERR ? TALLY_FLUSHES : TALLY_ERRORS, 1);
	if (cq_add(cq, wc, solicited) || core->attr.qp_state == IBV_QPS_ERR)
		return;
	owner_of(core)->has_lost_completion = true;
	wake(core);
}

HOT static void complete_send(struct qp *core, const struct ibv_wc *wc)
{
	add_completion(core, owner_of(core)->first.ibv.send_cq, wc, false);
}

/* An XRC queue has its own CQ, and may be destroyed while a message to it is under way. */
HOT static void complete_recv(struct qp *core, const struct ibv_wc *wc, bool solicited)
{
	const struct soft_qp *qp = owner_of(core);
	const struct soft_srq *srq;

	if (!qp->xrc_domain)
		add_completion(core, qp->first.ibv.recv_cq, wc, solicited);
	else if ((srq = srq_find(qp, core->responder.srqn)))
		add_completion(core, srq->cq, wc, solicited);
}

static void raise_event(struct qp *core, enum ibv_event_type type)
{
	struct ibv_async_event event = { .event_type = type };

	if (type == IBV_EVENT_PATH_MIG && core->alternate.patience_ns)
		owner_of(core)->driver->qp_has_migrated();
	if (type == IBV_EVENT_SRQ_LIMIT_REACHED) {
		struct soft_srq *srq = container_of(core->rq, struct soft_srq, rq);

		event.element.srq = &srq->ibv;
		async_raise(srq->ibv.context, event, &srq->async);
		return;
	}
	list_for_each(node, &owner_of(core)->handles) {
		struct qp_handle *handle = container_of(node, struct qp_handle, in_qp);

		event.element.qp = &handle->ibv;
		async_raise(handle->ibv.context, event, &handle->async);
	}
}

static struct recv_queue *find_srq(struct qp *core, uint32_t srqn)
{
	struct driver *driver = owner_of(core)->driver;
	struct soft_srq *srq = srq_find(owner_of(core), srqn);

	if (!srq && number_is_foreign(driver->fabric, srqn) && !driver->has_warned_of_xrc) {
		log_warn("QP %#x refuses a request for XRC queue %#x: processes cannot share an "
			 "XRC domain",
			 core->domain.qpn, srqn);
		driver->has_warned_of_xrc = true;
	}
	return srq ? &srq->rq : NULL;
}

static void trace(struct qp *core, enum ibv_qp_state old, enum ibv_wc_status cause)
{
	tally_add(TALLY_CONNECTIONS,
		  core->attr.qp_state == IBV_QPS_RTR && core->type != IBV_QPT_UD);
	log_debug("qp %#x: %s -> %s%s%s", core->domain.qpn, qp_state_name(old),
		  qp_state_name(core->attr.qp_state), cause ? ": " : "",
		  cause ? wc_status_name(cause) : "");
}

static void lock_windows(struct driver *driver)
{
	if (driver->window_count)
		lock_take(&driver->windows_lock);
}

static void unlock_windows(struct driver *driver)
{
	if (driver->window_count)
		lock_release(&driver->windows_lock);
}

/* @taken is the packet that the QP has just taken, if any. A READ makes it send at once. */
COLD static void count_traffic(struct soft_qp *qp, const struct packet *taken)
{
	tally_add(TALLY_PACKETS, taken != NULL);
	tally_add(TALLY_RECEIVED_BYTES, taken ? taken->length : 0);
	tally_add(TALLY_SENT_BYTES, qp->core.sent_bytes - qp->tallied_bytes);
	qp->tallied_bytes = qp->core.sent_bytes;
}

bool qp_deliver(struct soft_qp *qp, const struct packet *packet, const struct path *from)
{
	bool is_taken;

	if (qp->is_watched && loses_packet(qp, from))
		return true;
	lock_windows(qp->driver);
	is_taken = qp_receive(&qp->core, packet, from);
	unlock_windows(qp->driver);
	direct_wake_update(qp, false);
	qp->received_bytes += is_taken ? packet->length : 0;
	if (qp->is_watched)
		count_traffic(qp, is_taken ? packet : NULL);
	return is_taken;
}

static void send_packets(struct soft_qp *qp)
{
	assert(shard_is_locked(qp_shard(qp)));
	if (qp->has_lost_completion) {
		qp->has_lost_completion = false;
		qp_fail_fatally(&qp->core, "its CQ has overflowed");
	}
	direct_wake_update(qp, true);
	lock_windows(qp->driver);
	qp_transmit(&qp->core);
	unlock_windows(qp->driver);
	if (qp->is_watched)
		count_traffic(qp, NULL);
	if (qp->core.requester.cursor != qp->core.sq.tail || qp->core.attr.qp_state != IBV_QPS_RTS)
		direct_wake_update(qp, false);
}

NOINLINE void qp_take_answers(struct soft_qp *qp)
{
	struct link *link = peers_find(&qp->sender.shard->peers, qp->core.path.peer);

	if (link && work_queue_count(&qp->core.sq))
		peers_drain(&qp->sender.shard->peers, qp->core.path.peer);
}

HOT static void transmit(struct task *task)
{
	send_packets(container_of(task, struct soft_qp, transmit));
}

static void resume(struct task *task)
{
	send_packets(container_of(task, struct soft_qp, sender.resume));
}

void qp_attach(struct soft_qp *qp, struct fabric_shard *shard)
{
	static const struct qp_ops ops = { .reserve = reserve,
					   .commit = commit,
					   .is_in_transit = is_in_transit,
					   .wake = wake,
					   .complete_send = complete_send,
					   .complete_recv = complete_recv,
					   .raise = raise_event,
					   .find_srq = find_srq,
					   .trace = trace,
					   .reserve_fast = reserve_fast,
					   .commit_fast = commit_fast };
	const struct ibv_qp *ibv = &qp->first.ibv;

	qp->core = (struct qp){ .ops = &ops,
				.timers = &shard->shard->timers,
				.domain = { &qp->driver->regions, ibv->pd },
				.rq = ibv->srq ? &soft_srq(ibv->srq)->rq : NULL,
				.type = ibv->qp_type };
	qp->is_watched = strict_is_on() || tally;
	qp->transmit.run = transmit;
	qp->sender.shard = shard;
	qp->sender.resume.run = resume;
}
