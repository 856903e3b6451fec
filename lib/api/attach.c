/* Channels on the program's own libevent loop. */
#include <event2/event.h>
#include <fcntl.h>
#include <rdma/urcm.h>
#include <stdlib.h>

#include "api/api.h"
#include "base/sys.h"

/* Each turn of the loop takes one event, so nothing is touched after a callback that detaches. */
struct urcm_attachment {
	struct event *readable;
	void *channel, *context;
	urcm_event_callback *on_event;
	urcm_cq_callback *on_cq;
	bool was_blocking;
};

static void take_cm_event(evutil_socket_t fd, short what, void *argument)
{
	const struct urcm_attachment *attachment = argument;

	event_lend(attachment->channel, attachment->on_event, attachment->context);
}

static void take_cq_event(evutil_socket_t fd, short what, void *argument)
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

static struct urcm_attachment *attach(struct event_base *base, int fd, event_callback_fn take,
				      struct urcm_attachment model)
{
	struct urcm_attachment *attachment = malloc(sizeof(*attachment));

	if (!attachment)
		return NULL;
	*attachment = model;
	attachment->readable = event_new(base, fd, EV_READ | EV_PERSIST, take, attachment);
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
	if (api_result(base && channel && callback ? 0 : -EINVAL))
		return NULL;
	return attach(base, channel->fd, take_cm_event,
		      (struct urcm_attachment){
			      .channel = channel, .context = context, .on_event = callback });
}

/* Returns whether it was. */
static bool set_blocking(int fd, bool is_blocking)
{
	long flags = sys(fcntl, fd, F_GETFL, 0L);

	sys(fcntl, fd, F_SETFL, is_blocking ? flags & ~O_NONBLOCK : flags | O_NONBLOCK);
	return !(flags & O_NONBLOCK);
}

/* An earlier callback of the same turn may destroy a CQ, and with it the event that woke us. */
EXPORT struct urcm_attachment *urcm_attach_comp_channel(struct event_base *base,
							struct ibv_comp_channel *channel,
							urcm_cq_callback *callback, void *context)
{
	struct urcm_attachment *attachment;

	if (api_result(base && channel && callback ? 0 : -EINVAL))
		return NULL;
	attachment = attach(base, channel->fd, take_cq_event,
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
