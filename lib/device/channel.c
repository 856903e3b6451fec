/* Completion channels, and the events that an armed CQ puts on them. */
#include <stdlib.h>

#include "base/acks.h"
#include "device/cq_lock.h"
#include "device/internal.h"

static const struct object_type channel_type = { "completion channel", free };

static int open_queue(struct fabric *fabric, struct soft_channel *channel)
{
	int err = fabric_enter(fabric);

	if (!err)
		err = event_queue_open(fabric->runtime,
				       &fabric_choose_shard(fabric, 0)->shard->events_lock,
				       &channel->ibv.fd, &channel->events);
	if (!err)
		channel->events->traffic = TRAFFIC_COMPLETION;
	return err;
}

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct soft_channel *channel =
		context ? malloc(sizeof(*channel)) : verbs_null(refuse_null(context));
	int err;

	if (!channel)
		return NULL;
	*channel = (struct soft_channel){ .ibv.context = context, .driver = driver_of(context) };
	err = LOCKED(channel->driver->runtime, open_queue(channel->driver->fabric, channel));
	if (err) {
		free(channel);
		return verbs_null(err);
	}
	lifetime_begin(&channel_type, channel);
	return &channel->ibv;
}

static int close_queue(struct soft_channel *channel)
{
	struct lock *lock = channel->events->lock;

	if (channel->ibv.refcnt)
		return refuse(EBUSY, "the channel is still used by %d CQ(s)", channel->ibv.refcnt);
	lock_take(lock);
	event_queue_close(channel->events);
	lock_release(lock);
	return 0;
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *ibv)
{
	struct soft_channel *channel;
	int err = ibv ? lifetime_check(ibv) : refuse(EINVAL, "the channel is NULL");

	if (err || POSTPONED(ibv_destroy_comp_channel, ibv))
		return verbs_errno(err);
	channel = soft_channel(ibv);
	err = LOCKED(channel->driver->runtime, close_queue(channel));
	if (!err)
		lifetime_end(&channel_type, channel);
	return verbs_errno(err);
}

/* A CQ's life on its channel */

static struct event_queue *queue_of(const struct soft_cq *cq)
{
	return soft_channel(cq->ibv.channel)->events;
}

void channel_join(struct soft_cq *cq)
{
	cq->ibv.channel->refcnt++;
	cq->events_lock = queue_of(cq)->lock;
	lock_take(cq->events_lock);
	queue_of(cq)->shard = cq->shard->shard;
	lock_release(cq->events_lock);
}

/* The caller holds the CQ's events lock. */
static void publish_unacked(struct soft_cq *cq)
{
	acks_lock();
	cq->has_unacked = (int32_t)(cq->fetched_events - cq->ibv.comp_events_completed) > 0;
	acks_unlock();
}

void channel_leave(struct soft_cq *cq)
{
	lock_take(cq->events_lock);
	event_queue_withdraw(queue_of(cq), &cq->in_channel);
	cq->is_leaving = true;
	publish_unacked(cq);
	lock_release(cq->events_lock);
	cq->ibv.channel->refcnt--;
}

static const char *unacked_event(const void *object)
{
	return ((const struct soft_cq *)object)->has_unacked ? "a completion event" : NULL;
}

void channel_await_acks(const char *call, const struct soft_cq *cq)
{
	acks_wait(call, unacked_event, cq);
}

/* Events */

static void expect_sleep(struct shard *shard, bool unused)
{
	polling_expect_sleep(shard, TRAFFIC_COMPLETION);
}

int soft_req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	struct soft_cq *cq = soft_cq(ibv);
	int err = lifetime_check(ibv);

	if (err)
		return verbs_errno(err);
	if (!ibv->channel || call_is_reentrant())
		return ibv->channel ? verbs_errno(-EDEADLK) : 0;
	cq_lock(cq);
	cq->arming = MAX(cq->arming, solicited_only ? CQ_ARMED_SOLICITED : CQ_ARMED);
	cq_visit_shards(cq, expect_sleep, false);
	cq_unlock(cq);
	return 0;
}

NOINLINE void channel_notify(struct soft_cq *cq)
{
	cq->arming = CQ_UNARMED;
	lock_take(cq->events_lock);
	if (cq->queued_events++ == 0)
		event_queue_post(queue_of(cq), &cq->in_channel);
	lock_release(cq->events_lock);
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **ibv,
			    void **cq_context)
{
	struct event_queue *queue;
	struct lock *lock;
	struct list *node;
	int err;

	if (!channel || !ibv || !cq_context || call_is_reentrant())
		return verbs_minus_one(call_is_reentrant() ? -EDEADLK
							   : refuse(EINVAL, "an argument is NULL"));
	err = lifetime_check(channel);
	if (err)
		return verbs_minus_one(err);
	queue = soft_channel(channel)->events;
	lock = queue->lock;
	lock_take(lock);
	err = event_queue_wait(queue, &node);
	if (!err) {
		struct soft_cq *cq = container_of(node, struct soft_cq, in_channel);

		event_queue_withdraw(queue, node);
		if (--cq->queued_events)
			event_queue_post(queue, node);
		cq->fetched_events++;
		*ibv = &cq->ibv;
		*cq_context = cq->ibv.cq_context;
	}
	lock_release(lock);
	return verbs_minus_one(err);
}

static void ack_one(struct ibv_cq *cq)
{
	ibv_ack_cq_events(cq, 1);
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *ibv, unsigned nevents)
{
	struct lock *lock = ibv ? soft_cq(ibv)->events_lock : NULL;

	while (nevents && POSTPONED(ack_one, ibv))
		nevents--;
	if (!lock || !nevents)
		return;
	lock_take(lock);
	ibv->comp_events_completed += nevents;
	if (soft_cq(ibv)->is_leaving)
		publish_unacked(soft_cq(ibv));
	lock_release(lock);
}
