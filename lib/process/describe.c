#include "process/describe.h"

#include "process/status.h"
#include "transport/work.h"
#include "verbs/calls.h"

static enum status_wait wait_of(const struct qp *core)
{
	const struct requester *requester = &core->requester;

	if (!work_queue_count(&core->sq))
		return WAIT_NONE;
	if (!work_may_run(core, core->sq.head))
		return WAIT_RTS;
	if (requester->rnr_since_ns && !requester->silence_ns)
		return WAIT_RECEIVE;
	return requester->highest_psn > requester->unacked_psn ? WAIT_ACK : WAIT_TURN;
}

static struct status_queues queues_of(const struct soft_qp *qp)
{
	const struct qp *core = &qp->core;
	const struct ibv_qp *ibv = &qp->first.ibv;
	bool has_rq = core->rq && core->type != IBV_QPT_XRC_RECV;
	struct status_queues queues = {
		.wait = wait_of(core),
		.sends = work_queue_count(&core->sq),
		.receives = has_rq ? work_queue_count(&core->rq->queue) : 0,
		.send_cq = ibv->send_cq ? ibv->send_cq->handle : STATUS_NO_CQ,
		.recv_cq = ibv->recv_cq ? ibv->recv_cq->handle : STATUS_NO_CQ,
		.unacked_psn = core->requester.unacked_psn & PSN_MASK,
		.expected_psn = core->responder.expected_psn,
		.progress = core->sq.head + core->responder.expected_psn +
			    (core->type == IBV_QPT_UD ? qp->received_packets : 0),
		.has_srq = core->rq != &core->own_rq,
	};

	if (queues.sends) {
		queues.wr_id = work_send_at(core, core->sq.head)->wr_id;
		queues.opcode = work_send_at(core, core->sq.head)->opcode;
		queues.waited_ns = queues.wait == WAIT_RECEIVE
					   ? core->timers->now_ns() - core->requester.rnr_since_ns
					   : core->requester.silence_ns;
	}
	return queues;
}

static void describe_qp(const struct soft_qp *qp)
{
	const struct qp *core = &qp->core;
	struct status_record record = { STATUS_QP,
					.peer = core->path.peer,
					.qpn = core->domain.qpn,
					.remote_qpn = core->attr.dest_qp_num,
					.qp_type = core->type,
					.sent_bytes = core->sent_bytes,
					.received_bytes = qp->received_bytes,
					.resent = core->resent,
					.queues = queues_of(qp) };

	if (!gid_is_any(&core->path.remote)) {
		record.local = address_from_ip(&core->path.local, 0, 0);
		record.remote = address_from_ip(&core->path.remote, 0, 0);
	}
	for (size_t i = 0; i < DROP_REASON_COUNT; i++)
		record.drops[i] = core->endpoint.drops[i];
	status_put(&record, qp_state_name(core->attr.qp_state));
}

static void describe_events(struct status_events events)
{
	if (events.count)
		status_put(&(struct status_record){ STATUS_EVENTS, .events = events }, "");
}

static void describe_cq(const struct soft_cq *cq)
{
	static const enum status_arming armings[] = { [CQ_UNARMED] = ARMING_OFF,
						      [CQ_ARMED_SOLICITED] = ARMING_SOLICITED,
						      [CQ_ARMED] = ARMING_ON };
	struct status_cq status = { cq->ibv.handle, .completions = work_queue_count(&cq->entries) };

	if (cq->ibv.channel) {
		status.arming = armings[cq->arming];
		status.channel = cq->ibv.channel->fd;
		lock_take(cq->events_lock);
		status.events = cq->queued_events;
		status.sleepers = soft_channel(cq->ibv.channel)->events->waiters;
		lock_release(cq->events_lock);
	}
	status_put(&(struct status_record){ STATUS_CQ, .cq = status }, "");
	describe_events((struct status_events){ SOURCE_COMPLETION, status.events, status.handle });
}

static void describe_async_events(const struct soft_device *device)
{
	list_for_each_entry(const struct soft_context, context, &device->contexts, in_all) {
		struct event_queue *queue = context->async_events;
		struct status_events events = { SOURCE_ASYNC };

		lock_take(queue->lock);
		for (struct list *item = queue->items.next; item != &queue->items;
		     item = item->next)
			events.count++;
		lock_release(queue->lock);
		describe_events(events);
	}
}

void describe_objects(void)
{
	data_shards_lock();
	for_each_qp(qp)
		describe_qp(qp);
	list_for_each_entry(const struct soft_cq, cq, &all_cqs, in_all)
		describe_cq(cq);
	data_shards_unlock();
	for (unsigned i = 0; i < host.nic_count; i++)
		describe_async_events(&soft_devices[i]);
}
