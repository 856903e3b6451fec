/* Completion channels, and the events that an armed CQ puts on them. */
#include <stdlib.h>

#include "base/acks.h"
#include "device/cq_lock.h"
#include "device/direct_wake.h"
#include "device/internal.h"

/* A peer that has claimed an arming sends its token at once, unless it is stopped or killed. */
#define TOKEN_WAIT_NS (250 * NS_PER_MS)

static const struct object_type channel_type = { "completion channel", free };

static int open_queue(struct fabric *fabric, struct soft_channel *channel)
{
	int err = fabric_enter(fabric);

	if (!err)
		err = event_queue_open(fabric->runtime,
				       &fabric_choose_shard(fabric, 0)->shard->events_lock,
				       &channel->ibv.fd, &channel->events);
	if (err)
		return err;
	channel->events->traffic = TRAFFIC_COMPLETION;
	channel->events->owner = channel;
	return 0;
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

/* Events. These hold the channel's lock. */

static struct event_queue *queue_of(const struct soft_cq *cq)
{
	return soft_channel(cq->ibv.channel)->events;
}

static void add_event(struct soft_cq *cq)
{
	if (cq->queued_events++ == 0)
		event_queue_post(queue_of(cq), &cq->in_channel);
}

static void peer_token_came(struct event_queue *queue, uint32_t key)
{
	struct table_node *node = table_find(&((struct soft_channel *)queue->owner)->cqs, key);
	struct soft_cq *cq = node ? container_of(node, struct soft_cq, by_key) : NULL;

	if (!cq)
		return;
	cq->awaited_tokens--;
	add_event(cq);
}

/* Ending an arming. These hold the lock of the CQ's shard. */

static void give_up_on_tokens(struct timer *timer)
{
	struct soft_cq *cq = container_of(timer, struct soft_cq, token_wait);

	lock_take(cq->events_lock);
	if (cq->awaited_tokens > 0)
		event_queue_take_peer_tokens(queue_of(cq));
	for (; cq->awaited_tokens > 0; cq->awaited_tokens--)
		add_event(cq);
	lock_release(cq->events_lock);
}

static void replace_unsent_token(struct board_entry *entry)
{
	struct soft_cq *cq = container_of(entry, struct soft_cq, on_board);

	lock_take(cq->events_lock);
	if (cq->awaited_tokens > 0) {
		cq->awaited_tokens--;
		add_event(cq);
	}
	lock_release(cq->events_lock);
}

/* If a peer has claimed the arming, its token is the event. */
NOINLINE void channel_notify(struct soft_cq *cq)
{
	bool is_claimed = cq->on_board.offer && !board_retract(&cq->on_board);

	cq->arming = CQ_UNARMED;
	lock_take(cq->events_lock);
	if (!is_claimed || board_take_unsent(&cq->on_board)) {
		add_event(cq);
	} else if (++cq->awaited_tokens > 0) {
		queue_of(cq)->changes++;
		timer_start(&cq->shard->shard->timers, &cq->token_wait, TOKEN_WAIT_NS);
	}
	lock_release(cq->events_lock);
}

/* Receive the packet for which a peer has claimed the arming. */
static void settle_claim(struct soft_cq *cq)
{
	if (board_is_claimed(&cq->on_board))
		polling_catch_up(cq->shard->shard);
	if (board_is_claimed(&cq->on_board))
		channel_notify(cq);
}

void channel_end_offer(struct soft_cq *cq)
{
	struct board_entry *entry = &cq->on_board;
	uint64_t offer = entry->offer;

	if (offer && !board_retract(entry)) {
		entry->offer = offer;
		settle_claim(cq);
	}
	entry->offer = 0;
	if (entry->shown)
		board_show(entry, BOARD_RING);
}

/* A CQ's life on its channel */

void channel_join(struct soft_cq *cq)
{
	struct soft_channel *channel = soft_channel(cq->ibv.channel);

	cq->ibv.channel->refcnt++;
	cq->events_lock = queue_of(cq)->lock;
	cq->token_wait.fire = give_up_on_tokens;
	cq->on_board.token_is_unsent = replace_unsent_token;
	lock_take(cq->events_lock);
	queue_of(cq)->shard = cq->shard->shard;
	table_insert(&channel->cqs, &cq->by_key, ++channel->last_key);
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
	struct shard *shard = cq->shard->shard;

	shard_lock_too(shard);
	channel_end_offer(cq);
	direct_wake_remove(cq);
	timer_stop(&shard->timers, &cq->token_wait);
	shard_unlock_too(shard);
	lock_take(cq->events_lock);
	table_remove(&soft_channel(cq->ibv.channel)->cqs, &cq->by_key);
	event_queue_take_peer_tokens(queue_of(cq));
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

/* The program's calls */

static void expect_sleep(struct shard *shard, bool unused)
{
	polling_expect_sleep(shard, TRAFFIC_COMPLETION);
}

/* Admitting peers costs as much as several events, so it waits until the channel has had one. */
static struct token_address address_for_peers(struct soft_cq *cq)
{
	struct soft_channel *channel = soft_channel(cq->ibv.channel);
	struct token_address address;

	lock_take(cq->events_lock);
	if (!channel->events->address.name && channel->has_had_event)
		channel->has_had_event =
			event_queue_admit_peers(channel->events, peer_token_came) == -EAGAIN;
	address = channel->events->address;
	address.token.key = cq->by_key.key;
	lock_release(cq->events_lock);
	return address;
}

static void arm(struct soft_cq *cq, enum cq_arming arming)
{
	struct shard *shard = cq->shard->shard;
	struct token_address address = address_for_peers(cq);

	/* What is waiting came before this call, and so must not cause an event. */
	if (direct_wake_is_in_use(cq) && !cq_is_shared(cq))
		polling_catch_up(shard);
	cq->arming = MAX(cq->arming, arming);
	direct_wake_arm(cq, &address);
	if (direct_wake_is_in_use(cq) && !cq_is_shared(cq) &&
	    shard->ops->set_doorbell_mask(shard, shard->polling.mask))
		polling_catch_up(shard);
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
	arm(cq, solicited_only ? CQ_ARMED_SOLICITED : CQ_ARMED);
	cq_visit_shards(cq, expect_sleep, false);
	cq_unlock(cq);
	return 0;
}

/* Returns true if the event is a peer's token, whose completion has yet to be received. */
static bool take_event(struct soft_cq *cq)
{
	bool is_early = cq->awaited_tokens < 0;

	event_queue_withdraw(queue_of(cq), &cq->in_channel);
	if (--cq->queued_events)
		event_queue_post(queue_of(cq), &cq->in_channel);
	cq->fetched_events++;
	soft_channel(cq->ibv.channel)->has_had_event = true;
	return is_early;
}

/* The CQ stays, because its event has not been acknowledged. */
static void receive_for_event(struct soft_cq *cq)
{
	shard_lock(cq->shard->shard);
	settle_claim(cq);
	lock_take(cq->events_lock);
	/* A token that came after we had given up on it has no completion to wait for. */
	if (!board_is_claimed(&cq->on_board))
		cq->awaited_tokens = MAX(cq->awaited_tokens, 0);
	lock_release(cq->events_lock);
	shard_unlock(cq->shard->shard);
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **ibv,
			    void **cq_context)
{
	struct event_queue *queue;
	struct lock *lock;
	struct list *node;
	bool is_early = false;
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

		is_early = take_event(cq);
		*ibv = &cq->ibv;
		*cq_context = cq->ibv.cq_context;
	}
	lock_release(lock);
	if (is_early)
		receive_for_event(soft_cq(*ibv));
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
