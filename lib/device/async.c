/* Asynchronous events. */
#include "base/acks.h"
#include "base/log.h"
#include "base/reserve.h"
#include "device/internal.h"
#include "device/names.h"

struct async_event {
	struct list node;
	struct ibv_async_event ibv;
	struct event_tally *tally;
};

static struct async_event spare_events[RESERVE_COUNT];
static struct reserve reserve = { spare_events, sizeof(*spare_events) };

COLD void async_raise(struct ibv_context *context, struct ibv_async_event event,
		      struct event_tally *tally)
{
	struct async_event *queued;

	engine_borrow();
	queued = reserve_alloc(&reserve);
	if (queued) {
		*queued = (struct async_event){ .ibv = event, .tally = tally };
		event_queue_post(soft_context(context)->async_events, &queued->node);
	} else {
		log_warn("out of memory; lost the event \"%s\"", event_name(event.event_type));
	}
	engine_give_back();
}

void async_discard(struct ibv_context *context, const struct event_tally *tally)
{
	struct event_queue *box = soft_context(context)->async_events;

	list_for_each(node, &box->items) {
		struct async_event *event = container_of(node, struct async_event, node);

		if (!tally || event->tally == tally) {
			event_queue_withdraw(box, node);
			reserve_free(&reserve, event);
		}
	}
}

EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct event_queue *box;
	struct list *node;
	int err;

	if (!context || !event)
		return verbs_minus_one(-EINVAL);
	box = soft_context(context)->async_events;
	engine_lock();
	err = event_queue_wait(box, &node);
	if (!err) {
		struct async_event *queued = container_of(node, struct async_event, node);

		*event = queued->ibv;
		queued->tally->latest = event->event_type;
		queued->tally->unacked++;
		event_queue_withdraw(box, node);
		reserve_free(&reserve, queued);
	}
	engine_unlock();
	return verbs_minus_one(err);
}

static struct event_tally *tally_of(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		return &soft_cq(event->element.cq)->async;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return &soft_srq(event->element.srq)->async;
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return &qp_handle(event->element.qp)->async;
	default:
		return NULL;
	}
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	struct event_tally *tally = event ? tally_of(event) : NULL;

	acks_lock();
	if (tally && tally->unacked)
		tally->unacked--;
	acks_unlock();
}

static const char *unacked_event(const void *object)
{
	const struct event_tally *tally = object;

	return tally->unacked ? event_name(tally->latest) : NULL;
}

void async_await_acks(const char *call, const struct event_tally *tally)
{
	acks_wait(call, unacked_event, tally);
}
