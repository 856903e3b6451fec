/* Channels on the program's own libevent loop. */
#include <event2/event.h>
#include <fcntl.h>
#include <rdma/urcm.h>
#include <stdlib.h>

#include "api/api.h"
#include "base/sys.h"
#include "isolation/lookup.h"

/* The calls of the libevent that made the program's base. Our own loop has another. */
struct libevent {
	__typeof__(event_new) *event_new;
	__typeof__(event_add) *event_add;
	__typeof__(event_free) *event_free;
};

/* Each libevent callback handles one event, so the program may detach from its own callback. */
struct urcm_attachment {
	struct libevent libevent;
	struct event *readable;
	int fd;
	void *channel, *context;
	urcm_event_callback *on_event;
	urcm_cq_callback *on_cq;
	bool was_blocking;
};

/* A base begins with a pointer to its backend's table of functions, which is in its libevent. */
static int find_libevent(const struct event_base *base, struct libevent *libevent)
{
	const void *backend = *(const void *const *)base;

	*libevent = (struct libevent){ lookup_beside(backend, "event_new"),
				       lookup_beside(backend, "event_add"),
				       lookup_beside(backend, "event_free") };
	if (libevent->event_new && libevent->event_add && libevent->event_free)
		return 0;
	return refuse(ENOTSUP, "the libevent that made the base does not export event_new, "
			       "event_add and event_free");
}

static void on_cm_readable(evutil_socket_t fd, short what, void *argument)
{
	const struct urcm_attachment *attachment = argument;

	event_dispatch(attachment->channel, attachment->on_event, attachment->context);
}

static void on_cq_readable(evutil_socket_t fd, short what, void *argument)
{
	const struct urcm_attachment *attachment = argument;
	struct ibv_cq *cq;
	void *cq_context;

	if (ibv_get_cq_event(attachment->channel, &cq, &cq_context))
		return;
	ibv_req_notify_cq(cq, 0);
	ibv_ack_cq_events(cq, 1);
	attachment->on_cq(cq, attachment->context);
}

static void set_blocking(int fd, bool is_blocking)
{
	long flags = sys(fcntl, fd, F_GETFL, 0L);

	sys(fcntl, fd, F_SETFL, is_blocking ? flags & ~O_NONBLOCK : flags | O_NONBLOCK);
}

static void restore_blocking(struct urcm_attachment *attachment)
{
	if (attachment->was_blocking)
		set_blocking(attachment->fd, true);
	attachment->was_blocking = false;
}

EXPORT void urcm_detach(struct urcm_attachment *attachment)
{
	if (!attachment)
		return;
	restore_blocking(attachment);
	if (attachment->readable)
		attachment->libevent.event_free(attachment->readable);
	free(attachment);
}

/* Leaves @fd non-blocking, as libevent's debug mode wants it to be for event_new(). */
static struct urcm_attachment *attach(struct event_base *base, int fd,
				      event_callback_fn on_readable,
				      const struct urcm_attachment *initial)
{
	struct urcm_attachment *attachment = malloc(sizeof(*attachment));

	if (!attachment)
		return NULL;
	*attachment = *initial;
	attachment->fd = fd;
	attachment->was_blocking = !(sys(fcntl, fd, F_GETFL, 0L) & O_NONBLOCK);
	set_blocking(fd, false);
	attachment->readable = initial->libevent.event_new(base, fd, EV_READ | EV_PERSIST,
							   on_readable, attachment);
	if (attachment->readable && !initial->libevent.event_add(attachment->readable, NULL))
		return attachment;
	urcm_detach(attachment);
	return NULL;
}

EXPORT struct urcm_attachment *urcm_attach_event_channel(struct event_base *base,
							 struct rdma_event_channel *channel,
							 urcm_event_callback *callback,
							 void *context)
{
	struct urcm_attachment initial = { .channel = channel,
					   .context = context,
					   .on_event = callback };
	struct urcm_attachment *attachment;
	int err = refuse_null(base) ?: refuse_null(channel) ?: refuse_null(callback);

	if (api_result(err ?: find_libevent(base, &initial.libevent)))
		return NULL;
	attachment = attach(base, channel->fd, on_cm_readable, &initial);
	if (attachment)
		restore_blocking(attachment);
	return attachment;
}

/*
 * The channel stays non-blocking, because an earlier callback in the same iteration of the loop may
 * destroy a CQ, and with it the event that made the channel readable.
 */
EXPORT struct urcm_attachment *urcm_attach_comp_channel(struct event_base *base,
							struct ibv_comp_channel *channel,
							urcm_cq_callback *callback, void *context)
{
	struct urcm_attachment initial = { .channel = channel,
					   .context = context,
					   .on_cq = callback };
	int err = refuse_null(base) ?: refuse_null(channel) ?: refuse_null(callback);

	if (api_result(err ?: find_libevent(base, &initial.libevent)))
		return NULL;
	return attach(base, channel->fd, on_cq_readable, &initial);
}
