/* Fetching events, the library's own handling of them, and their acknowledgement. */
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/api.h"
#include "base/acks.h"
#include "base/checkers.h"
#include "base/clock.h"
#include "strict/suppressions.h"

struct event {
	struct backend_event backend; /* holds the struct rdma_cm_event that the program sees */
	struct list in_held;
	struct id *holder;   /* the id that waits for the ack; for a request, the listener */
	bool is_dispatched;  /* it is on event_dispatch()'s stack, and must not be freed */
	struct event *outer; /* the event of the enclosing callback on this thread */
};

/* The event of the innermost callback that this thread is in. */
static _Thread_local struct event *dispatching;

static const struct object_type event_type = { "CM event", free, .is_event = true };

/* What a handler returns for an event that the program must not see. */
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

static int handle_request(struct id *listener, struct backend_event *event)
{
	struct id *child;

	if (!event->child || id_create_child(listener, event, &child))
		return HIDDEN;
	event->rdma.listen_id = &listener->rdma;
	event->rdma.id = &child->rdma;
	return 0;
}

/* The RTU tells the peer that our QP is ready, so make the QP ready first and then send it. */
static void handle_response(struct id *id, struct backend_event *event)
{
	bool is_other_vendor =
		event->ece.vendor_id && event->ece.vendor_id != id->local_ece.vendor_id;

	id->remote_ece = event->ece;
	/* The handshake may have lowered the path MTU. */
	id_refresh(id);
	if (!id->rdma.qp)
		return;
	if (!is_other_vendor && !qp_make_ready(id, RDMA_MAX_RESP_RES, RDMA_MAX_INIT_DEPTH) &&
	    !backend_establish(id->backend)) {
		event->rdma.event = RDMA_CM_EVENT_ESTABLISHED;
		return;
	}
	qp_stop(id, IBV_QPS_ERR);
	id->has_failed = true;
	event->rdma.event = RDMA_CM_EVENT_CONNECT_ERROR;
	event->rdma.status = -1;
}

static int handle_event(struct id *id, struct backend_event *event)
{
	switch (event->rdma.event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		refresh_or_fail(id, &event->rdma, RDMA_CM_EVENT_ADDR_ERROR);
		return 0;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		refresh_or_fail(id, &event->rdma, RDMA_CM_EVENT_ROUTE_ERROR);
		return 0;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		return handle_request(id, event);
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		handle_response(id, event);
		return 0;
	case RDMA_CM_EVENT_MULTICAST_JOIN:
	case RDMA_CM_EVENT_MULTICAST_ERROR:
		multicast_handle_event(id, event->group_owner, &event->rdma);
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

static void mark_held(struct event *event)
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

/* A second call for the same event does nothing. */
static void mark_acked(struct event *event)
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
		mark_held(event);
		if (handle_event(event->holder, &event->backend) != HIDDEN)
			return 0;
		mark_acked(event);
	}
}

static int fetch_blocking(struct channel *channel, struct event *event)
{
	int err = fetch_from(channel, event, true);

	if (err != -EBADF || !channel->is_destroyed)
		return err;
	/* The channel is destroyed. Block, as threads that were already waiting on it do. */
	pause();
	return -EINTR;
}

/* This loops because an event may be hidden, or another thread may fetch it first. */
static int fetch_with_timeout(struct channel *channel, struct event *event, int timeout_ms)
{
	uint64_t deadline_ns = clock_now_ns() + MAX(timeout_ms, 0) * NS_PER_MS;
	int err;

	while ((err = fetch_from(channel, event, false)) == -EAGAIN) {
		int left_ms = timeout_ms < 0 ? -1 : clock_ms_until(deadline_ns);

		if (!left_ms)
			return refuse(ETIMEDOUT, "no event came within %d ms", timeout_ms);
		if (poll(&(struct pollfd){ channel->rdma.fd, POLLIN }, 1, left_ms) < 0)
			return -errno;
	}
	return err;
}

/* Without a timeout, this blocks as the descriptor does. */
static int get_event(struct rdma_event_channel *channel, struct rdma_cm_event **rdma,
		     const int *timeout_ms)
{
	struct event *event;
	int err;

	if (!channel || !rdma)
		return refuse(EINVAL, "%s is NULL", channel ? "event" : "channel");
	err = credentials_check(&channel_of(channel)->opener);
	if (err)
		return err;
	event = malloc(sizeof(*event));
	if (!event)
		return -ENOMEM;
	event->is_dispatched = false;
	pthread_cleanup_push(free, event);
	err = timeout_ms ? fetch_with_timeout(channel_of(channel), event, *timeout_ms)
			 : fetch_blocking(channel_of(channel), event);
	if (!err) {
		lifetime_begin(&event_type, event);
		*rdma = &event->backend.rdma;
	}
	pthread_cleanup_pop(err);
	return err;
}

EXPORT int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	WATCH_CALL(rdma_get_cm_event, api_result);
	return api_result(get_event(channel, event, NULL));
}

EXPORT int urcm_get_cm_event_timeout(struct rdma_event_channel *channel,
				     struct rdma_cm_event **event, int timeout_ms)
{
	WATCH_CALL(rdma_get_cm_event, api_result);
	return api_result(get_event(channel, event, &timeout_ms));
}

/* The library keeps the memory for a while, and the event must not seem to be still there. */
static void scramble(struct event *event)
{
	struct backtrace here;

	backtrace_take(&here);
	if (suppressions_cover(STRICT_SCRAMBLE, &here))
		return;
	memset(&event->backend, STRICT_POISON, sizeof(event->backend));
	checkers_forbid(&event->backend, sizeof(event->backend));
}

EXPORT int rdma_ack_cm_event(struct rdma_cm_event *rdma)
{
	WATCH_CALL(rdma_ack_cm_event, api_result);
	int err = rdma ? lifetime_check(event_of(rdma)) : refuse(EINVAL, "event is NULL");

	if (err)
		return api_result(err);
	if (POSTPONED(rdma_ack_cm_event, rdma))
		return 0;
	mark_acked(event_of(rdma));
	if (event_of(rdma)->is_dispatched)
		return 0;
	if (strict_has(STRICT_SCRAMBLE))
		scramble(event_of(rdma));
	lifetime_end(&event_type, event_of(rdma));
	return 0;
}

static void end_dispatch(void *event)
{
	dispatching = ((struct event *)event)->outer;
	mark_acked(event);
}

/* The event is unacknowledged during the callback, so no other thread can destroy its id. */
void event_dispatch(struct rdma_event_channel *channel, urcm_event_callback *callback,
		    void *context)
{
	struct event event = { .is_dispatched = true, .outer = dispatching };

	if (fetch_from(channel_of(channel), &event, false))
		return;
	dispatching = &event;
	pthread_cleanup_push(end_dispatch, &event);
	callback(&event.backend.rdma, context);
	pthread_cleanup_pop(true);
}

void event_ack_dispatched(const struct id *id)
{
	for (struct event *event = dispatching; event; event = event->outer)
		if (event->holder == id)
			mark_acked(event);
}

void event_release(struct id *id)
{
	if (id->rdma.event)
		rdma_ack_cm_event(id->rdma.event);
	id->rdma.event = NULL;
}

void event_keep(struct id *id, struct rdma_cm_event *event)
{
	lifetime_forget(event_of(event));
	id->rdma.event = event;
}

int event_complete(struct id *sync_id)
{
	struct rdma_cm_event *event;

	if (!sync_id)
		return 0;
	event_release(sync_id);
	if (rdma_get_cm_event(sync_id->rdma.channel, &event))
		return api_last_error();
	event_keep(sync_id, event);
	if (!event->status)
		return 0;
	if (event->event == RDMA_CM_EVENT_REJECTED)
		return refuse(ECONNREFUSED, "the request was rejected, with reason %d",
			      event->status);
	return -abs(event->status);
}

struct ack_wait {
	const struct id *id;
	unsigned fetched;
};

static const char *oldest_unacked(const void *object)
{
	const struct ack_wait *ack_wait = object;
	const struct list *held = &ack_wait->id->held_events;

	if ((int)(ack_wait->fetched - ack_wait->id->acked) <= 0)
		return NULL;
	if (list_is_empty(held))
		return "an event that is being fetched";
	return rdma_event_str(container_of(held->next, struct event, in_held)->backend.rdma.event);
}

void event_wait_for_acks(const char *call, struct id *id, unsigned fetched)
{
	event_ack_dispatched(id);
	acks_wait(call, oldest_unacked, &(struct ack_wait){ id, fetched });
}

EXPORT int rdma_write_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type event, int status,
			       uint64_t arg)
{
	int err = id_check(id);

	if (!err && event != RDMA_CM_EVENT_USER)
		err = refuse(EINVAL, "event is %u, and must be RDMA_CM_EVENT_USER", event);
	return api_result(err ?: backend_write_event(id_of(id)->backend, event, status, arg));
}
