/* Events: fetching them, acting on them for the program, and their acknowledgement. */
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/api.h"
#include "base/acks.h"
#include "base/clock.h"

struct event {
	struct backend_event backend; /* holds the struct rdma_cm_event that the program sees */
	struct list in_held;
	struct id *holder;   /* that it counts against: the listener, in a CONNECT_REQUEST */
	bool is_lent;	     /* to a callback, whose caller frees it */
	struct event *outer; /* that was lent on this thread before it */
};

static _Thread_local struct event *lent;

/* Returned by the steps below for an event that the program is not to see. */
enum { HIDDEN = 1 };

static struct event *event_of(struct rdma_cm_event *rdma)
{
	return container_of(rdma, struct event, backend.rdma);
}

static void refresh_or_fail(struct id *id, struct rdma_cm_event *event,
			    enum rdma_cm_event_type failure)
{
	event->status = id_refresh(id);
	if (event->status)
		event->event = failure;
}

static int take_request(struct id *listener, struct backend_event *event)
{
	struct id *child;

	if (!event->child || id_adopt(listener, event, &child))
		return HIDDEN;
	event->rdma.listen_id = &listener->rdma;
	event->rdma.id = &child->rdma;
	return 0;
}

/* The RTU promises that our QP is ready, so it has waited until the program got here. */
static void take_response(struct id *id, struct backend_event *event)
{
	bool is_foreign = event->ece.vendor_id && event->ece.vendor_id != id->local_ece.vendor_id;

	id->remote_ece = event->ece;
	/* The path MTU may have stepped down. */
	id_refresh(id);
	if (!id->rdma.qp)
		return;
	if (!is_foreign && !qp_make_ready(id, RDMA_MAX_RESP_RES, RDMA_MAX_INIT_DEPTH) &&
	    !backend_establish(id->backend)) {
		event->rdma.event = RDMA_CM_EVENT_ESTABLISHED;
		return;
	}
	qp_stop(id, IBV_QPS_ERR);
	id->has_failed = true;
	event->rdma.event = RDMA_CM_EVENT_CONNECT_ERROR;
	event->rdma.status = -1;
}

static int act_on(struct id *id, struct backend_event *event)
{
	switch (event->rdma.event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		refresh_or_fail(id, &event->rdma, RDMA_CM_EVENT_ADDR_ERROR);
		return 0;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		refresh_or_fail(id, &event->rdma, RDMA_CM_EVENT_ROUTE_ERROR);
		return 0;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		return take_request(id, event);
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		take_response(id, event);
		return 0;
	case RDMA_CM_EVENT_MULTICAST_JOIN:
	case RDMA_CM_EVENT_MULTICAST_ERROR:
		multicast_take_event(id, event->group_owner, &event->rdma);
		return 0;
	case RDMA_CM_EVENT_REJECTED:
		qp_stop(id, IBV_QPS_ERR);
		return id->has_failed ? HIDDEN : 0;
	case RDMA_CM_EVENT_DISCONNECTED:
		return id->has_failed ? HIDDEN : 0;
	default:
		return 0;
	}
}

static void hold(struct event *event)
{
	struct rdma_cm_event *rdma = &event->backend.rdma;

	event->holder = event->backend.owner;
	rdma->id = &event->holder->rdma;
	if (rdma->event != RDMA_CM_EVENT_USER && rdma->param.conn.private_data_len)
		rdma->param.conn.private_data = event->backend.private_data;
	acks_lock();
	list_append(&event->holder->held_events, &event->in_held);
	acks_unlock();
}

/* Does nothing a second time. */
static void let_go(struct event *event)
{
	if (!event->holder)
		return;
	acks_lock();
	list_remove(&event->in_held);
	event->holder->acked++;
	if (event->backend.group_owner)
		multicast_acked(event->backend.group_owner);
	acks_unlock();
	event->holder = NULL;
}

static int fetch_from(struct channel *channel, struct event *event, bool may_block)
{
	for (;;) {
		int err = backend_get_event(channel->backend, &event->backend, may_block);

		if (err)
			return err;
		hold(event);
		if (act_on(event->holder, &event->backend) != HIDDEN)
			return 0;
		let_go(event);
	}
}

static int fetch_as_read_would(struct channel *channel, struct event *event, int unused)
{
	int err = fetch_from(channel, event, true);

	if (err != -EBADF || !channel->is_destroyed)
		return err;
	/* Like the threads that were already waiting when the channel was destroyed. */
	pause();
	return -EINTR;
}

/* What made the descriptor readable may be hidden, or be gone by the time that we look. */
static int fetch_within(struct channel *channel, struct event *event, int timeout_ms)
{
	uint64_t deadline_ns = clock_now_ns() + MAX(timeout_ms, 0) * NS_PER_MS;
	int err;

	while ((err = fetch_from(channel, event, false)) == -EAGAIN) {
		int left_ms = timeout_ms < 0 ? -1 : clock_ms_until(deadline_ns);

		if (!left_ms)
			return -ETIMEDOUT;
		if (poll(&(struct pollfd){ channel->rdma.fd, POLLIN }, 1, left_ms) < 0)
			return -errno;
	}
	return err;
}

static int get_event(struct rdma_event_channel *channel, struct rdma_cm_event **rdma,
		     int (*fetch)(struct channel *channel, struct event *event, int timeout_ms),
		     int timeout_ms)
{
	struct event *event;
	int err;

	if (!channel || !rdma)
		return -EINVAL;
	event = malloc(sizeof(*event));
	if (!event)
		return -ENOMEM;
	event->is_lent = false;
	pthread_cleanup_push(free, event);
	err = fetch(channel_of(channel), event, timeout_ms);
	if (!err)
		*rdma = &event->backend.rdma;
	pthread_cleanup_pop(err);
	return err;
}

EXPORT int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	return api_result(get_event(channel, event, fetch_as_read_would, 0));
}

EXPORT int urcm_get_cm_event_timeout(struct rdma_event_channel *channel,
				     struct rdma_cm_event **event, int timeout_ms)
{
	return api_result(get_event(channel, event, fetch_within, timeout_ms));
}

EXPORT int rdma_ack_cm_event(struct rdma_cm_event *rdma)
{
	if (!rdma)
		return api_result(-EINVAL);
	let_go(event_of(rdma));
	if (!event_of(rdma)->is_lent)
		free(event_of(rdma));
	return 0;
}

static void end_loan(void *event)
{
	lent = ((struct event *)event)->outer;
	let_go(event);
}

/* It stays unacknowledged meanwhile, so that no other thread can destroy the id. */
void event_lend(struct rdma_event_channel *channel, urcm_event_callback *callback, void *context)
{
	struct event event = { .is_lent = true, .outer = lent };

	if (fetch_from(channel_of(channel), &event, false))
		return;
	lent = &event;
	pthread_cleanup_push(end_loan, &event);
	callback(&event.backend.rdma, context);
	pthread_cleanup_pop(true);
}

void event_recall(const struct id *id)
{
	for (struct event *event = lent; event; event = event->outer)
		if (event->holder == id)
			let_go(event);
}

void event_release(struct id *id)
{
	if (id->rdma.event)
		rdma_ack_cm_event(id->rdma.event);
	id->rdma.event = NULL;
}

int event_complete(struct id *waiter)
{
	const struct rdma_cm_event *event;

	if (!waiter)
		return 0;
	event_release(waiter);
	if (rdma_get_cm_event(waiter->rdma.channel, &waiter->rdma.event))
		return api_last_error();
	event = waiter->rdma.event;
	if (event->status && event->event == RDMA_CM_EVENT_REJECTED)
		return -ECONNREFUSED;
	return event->status > 0 ? -event->status : event->status;
}

struct debt {
	const struct id *id;
	unsigned fetched;
};

static const char *oldest_unacked(const void *object)
{
	const struct debt *debt = object;
	const struct list *held = &debt->id->held_events;

	if ((int)(debt->fetched - debt->id->acked) <= 0)
		return NULL;
	if (list_is_empty(held))
		return "an event that is being fetched";
	return rdma_event_str(container_of(held->next, struct event, in_held)->backend.rdma.event);
}

void event_await_acks(const char *call, struct id *id, unsigned fetched)
{
	event_recall(id);
	acks_wait(call, oldest_unacked, &(struct debt){ id, fetched });
}

EXPORT int rdma_write_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type event, int status,
			       uint64_t arg)
{
	if (!id || event != RDMA_CM_EVENT_USER)
		return api_result(-EINVAL);
	return api_result(backend_write_event(id_of(id)->backend, event, status, arg));
}
