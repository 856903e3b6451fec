/* Channels on the program's own libevent loop. */
#include <event2/event.h>
#include <fcntl.h>
#include <rdma/urcm.h>
#include <stdlib.h>

#include "api/api.h"
#include "base/sys.h"

/* Each libevent callback handles one event, so the program may detach from its own callback. */
struct urcm_attachment {
	struct event *readable;
	void *channel, *context;
	urcm_event_callback *on_event;
	urcm_cq_callback *on_cq;
	bool was_blocking;
};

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

static struct urcm_attachment *attach(struct event_base *base, int fd,
				      event_callback_fn on_readable, struct urcm_attachment initial)
{
	struct urcm_attachment *attachment = malloc(sizeof(*attachment));

	if (!attachment)
		return NULL;
	*attachment = initial;
	attachment->readable = event_new(base, fd, EV_READ | EV_PERSIST, on_readable, attachment);
	if (attachment->readable && !event_add(attachment->readable, NULL))
		return attachment;
	if (attachment->readable)
		event_free(attachment->readable);
	free(attachment);
	return NULL;
}

EXPORT struct urcm_attachment *urcm_attach_event_channel(struct event_base *base,
							 struct rdma_event_channel *channel,
							 urcm_event_callback *callback,
							 void *context)
{
	if (api_result(refuse_null(base) ?: refuse_null(channel) ?: refuse_null(callback)))
		return NULL;
	return attach(base, channel->fd, on_cm_readable,
		      (struct urcm_attachment){
			      .channel = channel, .context = context, .on_event = callback });
}

/* Returns whether @fd was blocking before. */
static bool set_blocking(int fd, bool is_blocking)
{
	long flags = sys(fcntl, fd, F_GETFL, 0L);

	sys(fcntl, fd, F_SETFL, is_blocking ? flags & ~O_NONBLOCK : flags | O_NONBLOCK);
	return !(flags & O_NONBLOCK);
}

/*
 * The channel is made non-blocking, because an earlier callback in the same iteration of the loop
 * may destroy a CQ, and with it the event that made the channel readable.
 */
EXPORT struct urcm_attachment *urcm_attach_comp_channel(struct event_base *base,
							struct ibv_comp_channel *channel,
							urcm_cq_callback *callback, void *context)
{
	struct urcm_attachment *attachment;

	if (api_result(refuse_null(base) ?: refuse_null(channel) ?: refuse_null(callback)))
		return NULL;
	attachment = attach(base, channel->fd, on_cq_readable,
			    (struct urcm_attachment){
				    .channel = channel, .context = context, .on_cq = callback });
	if (attachment)
		attachment->was_blocking = set_blocking(channel->fd, false);
	return attachment;
}

EXPORT void urcm_detach(struct urcm_attachment *attachment)
{
	if (!attachment)
		return;
	if (attachment->was_blocking)
		set_blocking(event_get_fd(attachment->readable), true);
	event_free(attachment->readable);
	free(attachment);
}
