#include "device/qp_glue.h"

#include "base/log.h"
#include "device/internal.h"

static struct soft_qp *owner_of(struct qp *core)
{
	return container_of(core, struct soft_qp, core);
}

static int reserve(struct qp *core, const struct path *to, const struct packet *packet, size_t size,
		   uint8_t **room)
{
	return fabric_reserve(&owner_of(core)->sender, to, packet, size, room);
}

static void commit(struct qp *core)
{
	fabric_commit(&owner_of(core)->sender);
}

static bool is_in_transit(struct qp *core)
{
	return fabric_is_in_transit(&owner_of(core)->sender, &core->path);
}

static void wake(struct qp *core)
{
	engine_defer(&owner_of(core)->transmit);
}

static void complete_send(struct qp *core, const struct ibv_wc *wc)
{
	cq_add(owner_of(core)->ibv.send_cq, wc, false);
}

static void complete_recv(struct qp *core, const struct ibv_wc *wc, bool solicited)
{
	cq_add(owner_of(core)->ibv.recv_cq, wc, solicited);
}

static void raise_event(struct qp *core, enum ibv_event_type type)
{
	struct soft_qp *qp = owner_of(core);
	struct ibv_async_event event = { .element.qp = &qp->ibv, .event_type = type };
	struct event_tally *tally = &qp->async;

	if (type == IBV_EVENT_SRQ_LIMIT_REACHED) {
		event.element.srq = qp->ibv.srq;
		tally = &soft_srq(qp->ibv.srq)->async;
	}
	async_raise(qp->ibv.context, event, tally);
}

static void trace(struct qp *core, enum ibv_qp_state old, enum ibv_wc_status cause)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

	log_debug("qp %#x: %s -> %s%s%s", core->qpn, names[old], names[core->attr.qp_state],
		  cause ? ": " : "", cause ? ibv_wc_status_str(cause) : "");
}

static void transmit(struct task *task)
{
	qp_transmit(&container_of(task, struct soft_qp, transmit)->core);
}

static void resume(struct task *task)
{
	qp_transmit(&container_of(task, struct soft_qp, sender.resume)->core);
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
					   .trace = trace };

	qp->core = (struct qp){ .ops = &ops,
				.timers = &engine_timers,
				.domain = pd_domain(qp->ibv.pd),
				.type = qp->ibv.qp_type };
	if (qp->ibv.srq) {
		qp->core.rq = &soft_srq(qp->ibv.srq)->rq;
		qp->core.recv_domain = pd_domain(qp->ibv.srq->pd);
	}
	qp->transmit.run = transmit;
	qp->sender.resume.run = resume;
}
