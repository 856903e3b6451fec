/* Asynchronous events. */
#include "base/acks.h"
#include "base/log.h"
#include "base/names.h"
#include "base/reserve.h"
#include "verbs/calls.h"

struct async_event {
	struct list node;
	struct ibv_async_event ibv;
	struct event_acks *acks;
};

/* Guarded by the control shard's events lock. */
static struct async_event spare_events[RESERVE_COUNT];
static struct reserve reserve = { .entries = spare_events, .entry_size = sizeof(*spare_events) };

COLD void async_raise(struct ibv_context *context, struct ibv_async_event event,
		      struct event_acks *acks)
{
	struct event_queue *queue = soft_context(context)->async_events;
	struct async_event *queued;

	lock_take(queue->lock);
	queued = reserve_alloc(&reserve);
	if (queued) {
		*queued = (struct async_event){ .ibv = event, .acks = acks };
		event_queue_post(queue, &queued->node);
	} else {
		log_warn("out of memory; lost the event \"%s\"", event_name(event.event_type));
	}
	lock_release(queue->lock);
}

void async_discard(struct ibv_context *context, const struct event_acks *acks)
{
	struct event_queue *queue = soft_context(context)->async_events;

	lock_take(queue->lock);
	list_for_each_entry(struct async_event, event, &queue->items, node) {
		if (!acks || event->acks == acks) {
			event_queue_withdraw(queue, &event->node);
			reserve_free(&reserve, event);
		}
	}
	lock_release(queue->lock);
}

EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	WATCH_CALL(ibv_get_async_event, verbs_minus_one);
	struct event_queue *queue;
	struct lock *lock;
	struct list *node;
	int err = call_is_reentrant() ? -EDEADLK : refuse_null(context) ?: refuse_null(event);

	if (err)
		return verbs_minus_one(err);
	queue = soft_context(context)->async_events;
	lock = queue->lock;
	lock_take(lock);
	err = event_queue_wait(queue, &node);
	if (!err) {
		struct async_event *queued = container_of(node, struct async_event, node);

		*event = queued->ibv;
		queued->acks->latest = event->event_type;
		queued->acks->unacked++;
		event_queue_withdraw(queue, node);
		reserve_free(&reserve, queued);
	}
	lock_release(lock);
	return verbs_minus_one(err);
}

bool event_is_about_qp(enum ibv_event_type type)
{
	return (type >= IBV_EVENT_QP_FATAL && type <= IBV_EVENT_PATH_MIG_ERR) ||
	       type == IBV_EVENT_QP_LAST_WQE_REACHED;
}

static struct event_acks *acks_of(const struct ibv_async_event *event)
{
	enum ibv_event_type type = event->event_type;

	if (type == IBV_EVENT_CQ_ERR)
		return &soft_cq(event->element.cq)->async;
	if (type == IBV_EVENT_SRQ_ERR || type == IBV_EVENT_SRQ_LIMIT_REACHED)
		return &soft_srq(event->element.srq)->async;
	return event_is_about_qp(type) ? &qp_handle(event->element.qp)->async : NULL;
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	struct event_acks *acks = event ? acks_of(event) : NULL;

	acks_lock();
	if (acks && acks->unacked)
		acks->unacked--;
	acks_unlock();
}

static const char *unacked_event(const void *object)
{
	const struct event_acks *acks = object;

	return acks->unacked ? event_name(acks->latest) : NULL;
}

void async_await_acks(const char *call, const struct event_acks *acks)
{
	acks_wait(call, unacked_event, acks);
}
