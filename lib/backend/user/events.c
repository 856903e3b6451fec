/* The events that wait on a channel. */
#include "backend/user/user.h"
#include "base/log.h"
#include "strict/chaos.h"
#include "strict/late_write.h"

/* The limit for one id. Only events that the program writes itself can reach it. */
enum { MAX_QUEUED_EVENTS = 1 << 16 };

/* Put all of the id's events on @channel, in order. */
static void move_events(struct backend_id *id, struct backend_channel *channel)
{
	timer_stop(&control_shard->timers, &id->late_events);
	list_for_each_entry(struct queued_event, event, &id->events, in_id) {
		event_queue_withdraw(id->channel->events, &event->in_channel);
		event_queue_post(channel->events, &event->in_channel);
	}
}

static void end_delay(struct timer *timer)
{
	struct backend_id *id = container_of(timer, struct backend_id, late_events);

	late_write_land();
	move_events(id, id->channel);
}

/*
 * --chaos may keep an event off its channel for a while, and the id's later events with it. A
 * request is never late, because its child's events must not overtake it.
 */
static bool is_late(struct backend_id *id, enum rdma_cm_event_type type)
{
	uint64_t delay_ns;

	if (timer_is_running(&id->late_events))
		return true;
	if (id->state == ID_LISTENING || type > RDMA_CM_EVENT_MULTICAST_ERROR)
		return false;
	delay_ns = chaos_choose_here(CHAOS_LATE_EVENT, type);
	id->late_events.fire = end_delay;
	if (delay_ns)
		timer_start(&control_shard->timers, &id->late_events, delay_ns);
	return delay_ns;
}

static int add_event(struct backend_id *id, const struct backend_event *event,
		     void (*post)(struct event_queue *queue, struct list *item))
{
	struct queued_event *queued = reserve_alloc(&manager.reserve);

	if (!queued) {
		log_warn("no memory for the event %s", rdma_event_str(event->rdma.event));
		return -ENOMEM;
	}
	log_debug("id %u: event %s, status %d", id->serial, rdma_event_str(event->rdma.event),
		  event->rdma.status);
	*queued = (struct queued_event){ .id = id, .event = *event };
	event_queue_withdraw(id->channel->events, &id->channel->orphaned);
	id->queued_events++;
	id->queued_requests += event->child != NULL;
	list_append(&id->events, &queued->in_id);
	if (strict_is_on() && is_late(id, event->rdma.event))
		return 0;
	late_write_land();
	post(id->channel->events, &queued->in_channel);
	return 0;
}

/*
 * The descriptor may become readable a little later. Linux too queues these events after the call.
 */
int events_post(struct backend_id *id, const struct backend_event *event)
{
	return add_event(id, event, event_queue_post_soon);
}

int events_post_plain(struct backend_id *id, enum rdma_cm_event_type type, int status)
{
	return events_post(id,
			   &(struct backend_event){ .rdma = { .event = type, .status = status } });
}

static void remove_event(struct queued_event *queued)
{
	event_queue_withdraw(queued->id->channel->events, &queued->in_channel);
	list_remove(&queued->in_id);
	queued->id->queued_events--;
	queued->id->queued_requests -= queued->event.child != NULL;
	reserve_free(&manager.reserve, queued);
}

void events_discard(struct backend_id *id)
{
	timer_stop(&control_shard->timers, &id->late_events);
	list_for_each_entry(struct queued_event, queued, &id->events, in_id) {
		if (queued->event.child)
			id_dispose(queued->event.child);
		remove_event(queued);
	}
}

void events_discard_requests(struct backend_id *id,
			     bool (*is_chosen)(const struct backend_id *child))
{
	list_for_each_entry(struct queued_event, queued, &id->events, in_id) {
		if (queued->event.child && is_chosen(queued->event.child)) {
			id_dispose(queued->event.child);
			remove_event(queued);
		}
	}
}

bool events_discard_group(struct backend_id *id, const void *group_owner)
{
	list_for_each_entry(struct queued_event, queued, &id->events, in_id) {
		if (queued->event.group_owner == group_owner) {
			remove_event(queued);
			return true;
		}
	}
	return false;
}

static int take(struct backend_channel *channel, struct backend_event *event, bool may_block)
{
	struct event_queue *queue = channel->events;
	struct queued_event *queued;
	struct list *node;
	int err = may_block || !list_is_empty(&queue->items) ? event_queue_wait(queue, &node)
							     : -EAGAIN;

	if (err)
		return err;
	if (node == &channel->orphaned) {
		log_warn("this channel's ids stayed with the parent; fork before binding or "
			 "listening");
		return refuse(EINVAL, "the channel's ids belong to the parent process");
	}
	queued = container_of(node, struct queued_event, in_channel);
	*event = queued->event;
	event->owner = queued->id->owner;
	if (event->child)
		id_set_channel(event->child, queued->id->channel);
	queued->id->fetched++;
	remove_event(queued);
	return 0;
}

int backend_get_event(struct backend_channel *channel, struct backend_event *event, bool may_block)
{
	return LOCKED(channel->events ? take(channel, event, may_block)
				      : refuse(EBADF, "the event channel has been destroyed"));
}

static int migrate(struct backend_id *id, struct backend_channel *channel, unsigned *fetched)
{
	if (id->state == ID_CLOSED || !channel->events)
		return channel->events
			       ? refuse(EINVAL, "the id has been destroyed, or its device removed")
			       : refuse(EBADF, "the event channel has been destroyed");
	move_events(id, channel);
	id_set_channel(id, channel);
	*fetched = id->fetched;
	return 0;
}

int backend_migrate(struct backend_id *id, struct backend_channel *channel, unsigned *fetched)
{
	return LOCKED(migrate(id, channel, fetched));
}

static int write_event(struct backend_id *id, const struct backend_event *event)
{
	if (id->state == ID_CLOSED)
		return refuse(EINVAL, "the id has been destroyed, or its device removed");
	return id->queued_events < MAX_QUEUED_EVENTS ? add_event(id, event, event_queue_post)
						     : -ENOMEM;
}

int backend_write_event(struct backend_id *id, enum rdma_cm_event_type type, int status,
			uint64_t arg)
{
	struct backend_event event = { .rdma = { .event = type, .status = status } };

	event.rdma.param.arg = arg;
	return LOCKED(write_event(id, &event));
}
