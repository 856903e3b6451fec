/* Completion channels, and the events that an armed CQ puts on them. */
#include <stdlib.h>

#include "base/acks.h"
#include "device/internal.h"
#include "fabric/progress.h"

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct soft_channel *channel = context ? malloc(sizeof(*channel)) : verbs_null(-EINVAL);
	int err;

	if (!channel)
		return NULL;
	engine_lock();
	err = event_queue_open(&channel->events);
	engine_unlock();
	if (err) {
		free(channel);
		return verbs_null(err);
	}
	channel->ibv = (struct ibv_comp_channel){ .context = context, .fd = channel->events->fd };
	return &channel->ibv;
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	bool is_in_use;

	if (!channel)
		return verbs_errno(-EINVAL);
	engine_lock();
	is_in_use = channel->refcnt;
	if (!is_in_use) {
		event_queue_close(soft_channel(channel)->events);
		free(soft_channel(channel));
	}
	engine_unlock();
	return verbs_errno(is_in_use ? -EBUSY : 0);
}

void channel_arm(struct soft_cq *cq, enum cq_arming arming)
{
	enum cq_arming old = cq->arming;

	cq->arming = arming;
	store_relaxed(&cq->seat.streak, 0);
	if (!old && arming)
		progress_expect_sleep(BELL_FOR_COMPLETION);
	else if (old && !arming)
		progress_expect_waking(BELL_FOR_COMPLETION);
}

static const char *unacked_event(const void *object)
{
	const struct soft_cq *cq = object;

	return (int32_t)(cq->fetched_events - cq->ibv.comp_events_completed) > 0
		       ? "a completion event"
		       : NULL;
}

void channel_await_acks(const char *call, const struct soft_cq *cq)
{
	acks_wait(call, unacked_event, cq);
}

void channel_notify(struct soft_cq *cq)
{
	channel_arm(cq, CQ_UNARMED);
	if (cq->queued_events++ == 0)
		event_queue_post(soft_channel(cq->ibv.channel)->events, &cq->in_channel);
}

void channel_leave(struct soft_cq *cq)
{
	channel_arm(cq, CQ_UNARMED);
	event_queue_withdraw(soft_channel(cq->ibv.channel)->events, &cq->in_channel);
	cq->ibv.channel->refcnt--;
}

int soft_req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	struct soft_cq *cq = soft_cq(ibv);

	if (!ibv->channel)
		return 0;
	engine_lock();
	channel_arm(cq, MAX(cq->arming, solicited_only ? CQ_ARMED_SOLICITED : CQ_ARMED));
	engine_unlock();
	return 0;
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **ibv,
			    void **cq_context)
{
	struct event_queue *box;
	struct list *node;
	int err;

	if (!channel || !ibv || !cq_context)
		return verbs_minus_one(-EINVAL);
	box = soft_channel(channel)->events;
	engine_lock();
	err = event_queue_wait(box, &node);
	if (!err) {
		struct soft_cq *cq = container_of(node, struct soft_cq, in_channel);

		if (--cq->queued_events == 0)
			event_queue_withdraw(box, node);
		cq->fetched_events++;
		*ibv = &cq->ibv;
		*cq_context = cq->ibv.cq_context;
	}
	engine_unlock();
	return verbs_minus_one(err);
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned nevents)
{
	acks_lock();
	if (cq)
		cq->comp_events_completed += nevents;
	acks_unlock();
}
