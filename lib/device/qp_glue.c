#include "device/qp_glue.h"

#include "base/log.h"
#include "device/internal.h"
#include "device/names.h"
#include "device/numbers.h"

static struct soft_qp *owner_of(struct qp *core)
{
	return container_of(core, struct soft_qp, core);
}

HOT static int reserve(struct qp *core, const struct path *to, const struct packet *packet,
		       size_t size, struct room *room)
{
	return fabric_reserve(&owner_of(core)->sender, to, packet, size, room);
}

HOT static void commit(struct qp *core)
{
	fabric_commit(&owner_of(core)->sender);
}

static bool is_in_transit(struct qp *core)
{
	return carrier_is_in_transit(&owner_of(core)->sender, &core->path);
}

static void wake(struct qp *core)
{
	struct soft_qp *qp = owner_of(core);

	engine_defer_in(load_relaxed(&qp->sender.lane), &qp->transmit);
}

/* The transport is in the middle of a step here, so the QP fails later, in transmit(). */
static void add_completion(struct qp *core, struct ibv_cq *cq, const struct ibv_wc *wc,
			   bool solicited)
{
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
	else if ((srq = srq_find(qp->xrc_domain, core->responder.srqn)))
		add_completion(core, srq->cq, wc, solicited);
}

static void raise_event(struct qp *core, enum ibv_event_type type)
{
	struct ibv_async_event event = { .event_type = type };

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
	struct soft_srq *srq = srq_find(owner_of(core)->xrc_domain, srqn);
	static bool has_warned;

	if (!srq && number_is_foreign(srqn) && !has_warned) {
		log_warn("QP %#x refuses a request for XRC queue %#x: processes cannot share an "
			 "XRC domain",
			 core->domain.qpn, srqn);
		has_warned = true;
	}
	return srq ? &srq->rq : NULL;
}

static void trace(struct qp *core, enum ibv_qp_state old, enum ibv_wc_status cause)
{
	log_debug("qp %#x: %s -> %s%s%s", core->domain.qpn, qp_state_name(old),
		  qp_state_name(core->attr.qp_state), cause ? ": " : "",
		  cause ? wc_status_name(cause) : "");
}

static void transmit(struct task *task)
{
	struct soft_qp *qp = container_of(task, struct soft_qp, transmit);

	if (qp->has_lost_completion) {
		qp->has_lost_completion = false;
		qp_fail_fatally(&qp->core);
	}
	qp_transmit(&qp->core);
}

static void resume(struct task *task)
{
	struct soft_qp *qp = container_of(task, struct soft_qp, sender.resume);

	if (lanes_are_joined || seat_find_lane(qp) != LANE_ANY) {
		qp_transmit(&qp->core);
		return;
	}
	engine_borrow();
	engine_defer(&qp->transmit);
	engine_give_back();
}

void qp_glue_attach(struct soft_qp *qp)
{
	static const struct qp_ops ops = { .reserve = reserve,
					   .commit = commit,
					   .is_in_transit = is_in_transit,
					   .wake = wake,
					   .complete_send = complete_send,
					   .complete_recv = complete_recv,
					   .raise = raise_event,
					   .find_srq = find_srq,
					   .trace = trace };
	const struct ibv_qp *ibv = &qp->first.ibv;

	qp->core = (struct qp){ .ops = &ops,
				.timers = &lanes[0].timers,
				.domain = pd_domain(ibv->pd),
				.rq = ibv->srq ? &soft_srq(ibv->srq)->rq : NULL,
				.type = ibv->qp_type };
	qp->transmit.run = transmit;
	qp->sender.resume.run = resume;
}
