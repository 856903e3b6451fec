/* Completion channels, and the events that an armed CQ puts on them. */
#include <stdlib.h>

#include "base/acks.h"
#include "carrier/shm/wake.h"
#include "verbs/calls.h"
#include "verbs/cq_lock.h"
#include "verbs/direct_wake.h"

/* A peer that has claimed an arming sends its token at once, unless it is stopped or killed. */
#define TOKEN_WAIT_NS (10 * NS_PER_MS)

static const struct object_type channel_type = { "completion channel", free };

static int open_queue(struct soft_channel *channel)
{
	int err = process_enter()
			  ?: event_queue_open(&shard_choose(0)->events_lock, &channel->ibv.fd,
					      &channel->events);

	if (!err)
		channel->events->owner = channel;
	return err;
}

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	WATCH_CALL(ibv_create_comp_channel, verbs_null);
	struct soft_channel *channel =
		context ? malloc(sizeof(*channel)) : verbs_null(refuse_null(context));
	int err;

	if (!channel)
		return NULL;
	*channel = (struct soft_channel){ .ibv.context = context };
	err = LOCKED(open_queue(channel));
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
	WATCH_CALL(ibv_destroy_comp_channel, verbs_errno);
	struct soft_channel *channel;
	int err = ibv ? lifetime_check(ibv) : refuse(EINVAL, "the channel is NULL");

	if (err || POSTPONED(ibv_destroy_comp_channel, ibv))
		return verbs_errno(err);
	channel = soft_channel(ibv);
	err = LOCKED(close_queue(channel));
	if (!err)
		lifetime_end(&channel_type, channel);
	return verbs_errno(err);
}

/* Events. These hold the channel's lock. */

static struct event_queue *queue_of(const struct soft_cq *cq)
{
	return soft_channel(cq->ibv.channel)->events;
}

static struct soft_cq *cq_of(struct board_entry *entry)
{
	return container_of(entry, struct soft_cq, on_board);
}

/* A batch of packets may raise many events. The descriptor is signalled once, after the batch. */
static void add_event(struct board_entry *entry)
{
	struct soft_cq *cq = cq_of(entry);
	struct event_queue *queue = queue_of(cq);

	cq->queued_events++;
	event_queue_add(queue, &cq->in_channel);
	if (queue->owes_wakeup && shard_is_locked(cq->shard))
		shard_defer(cq->shard, &cq->flush_channel);
	else if (!queue->takers)
		event_queue_flush(queue);
}

static void peer_token_came(struct event_queue *queue, const struct token *token)
{
	struct soft_channel *channel = queue->owner;
	struct table_node *node = table_find(&channel->cqs, token->key);

	if (node)
		board_take_token(&container_of(node, struct soft_cq, by_key)->on_board, token);
}

static void take_tokens(struct board_entry *entry)
{
	event_queue_take_peer_tokens(queue_of(cq_of(entry)));
}

/* These two hold the lock of the CQ's shard as well. */
static void review_doubts(struct soft_cq *cq)
{
	unsigned *doubtful = &soft_channel(cq->ibv.channel)->doubtful_shards;
	unsigned bit = 1U << cq->shard->index;

	if (*doubtful & bit && !wake_has_claimer(cq->shard))
		*doubtful &= ~bit;
}

static void shut_out_peers(struct board_entry *entry)
{
	struct soft_cq *cq = cq_of(entry);

	event_queue_shut_out_peers(queue_of(cq));
	soft_channel(cq->ibv.channel)->doubtful_shards |= 1U << cq->shard->index;
	review_doubts(cq);
}

static const struct board_channel_ops board_ops = { add_event, take_tokens, shut_out_peers };

/* Ending an arming. These hold the lock of the CQ's shard. */

static void flush_channel(struct task *task)
{
	struct soft_cq *cq = container_of(task, struct soft_cq, flush_channel);

	lock_take(cq->events_lock);
	event_queue_flush(queue_of(cq));
	lock_release(cq->events_lock);
}

static void give_up_token(struct timer *timer)
{
	board_give_up_token(&container_of(timer, struct soft_cq, token_wait)->on_board);
}

NOINLINE void channel_notify(struct soft_cq *cq)
{
	cq->arming = CQ_UNARMED;
	if (!board_end_arming(&cq->on_board))
		return;
	/* A thread that spins for the event has to stop, and read the token. */
	queue_of(cq)->changes++;
	timer_start(&cq->shard->timers, &cq->token_wait, TOKEN_WAIT_NS);
}

/* Receive the packet for which a peer has claimed the arming. Its QP may be gone by now. */
static void settle_claim(struct soft_cq *cq)
{
	if (!board_is_claimed(&cq->on_board))
		return;
	polling_catch_up(cq->shard);
	if (board_is_claimed(&cq->on_board))
		channel_notify(cq);
}

void channel_end_offer(struct soft_cq *cq)
{
	if (!board_retract(&cq->on_board))
		settle_claim(cq);
	if (cq->on_board.shown)
		board_show(&cq->on_board, BOARD_RING);
}

/* A CQ's life on its channel */

void channel_join(struct soft_cq *cq)
{
	struct soft_channel *channel = soft_channel(cq->ibv.channel);

	cq->ibv.channel->refcnt++;
	cq->events_lock = queue_of(cq)->lock;
	cq->token_wait.fire = give_up_token;
	cq->flush_channel.run = flush_channel;
	cq->on_board = (struct board_entry){ &board_ops, cq->events_lock };
	lock_take(cq->events_lock);
	queue_of(cq)->shard = cq->shard;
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
	struct shard *shard = cq->shard;

	shard_lock(shard);
	if (!board_retract(&cq->on_board))
		channel_notify(cq);
	board_give_up_token(&cq->on_board);
	board_remove(shard->board, &cq->on_board);
	timer_stop(&shard->timers, &cq->token_wait);
	shard_unlock(shard);
	lock_take(cq->events_lock);
	table_remove(&soft_channel(cq->ibv.channel)->cqs, &cq->by_key);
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
	polling_expect_sleep(shard);
}

/*
 * Opening a channel to peers' tokens is slow, and slows each later token. So that is done only
 * after its first event, and only if there are peers on this host.
 */
static struct token_address address_for_peers(struct soft_cq *cq)
{
	struct soft_channel *channel = soft_channel(cq->ibv.channel);
	struct token_address address;

	lock_take(cq->events_lock);
	review_doubts(cq);
	if (!channel->events->address.name && channel->has_had_event && !channel->doubtful_shards &&
	    !list_is_empty(&cq->shard->links))
		channel->has_had_event =
			event_queue_admit_peers(channel->events, peer_token_came) == -EAGAIN;
	address = channel->events->address;
	address.token.key = cq->by_key.key;
	lock_release(cq->events_lock);
	return address;
}

static void arm(struct soft_cq *cq, enum cq_arming arming)
{
	struct shard *shard = cq->shard;
	struct token_address address;

	/* Receive queued packets before arming, so that they raise no event for this arming. */
	if (direct_wake_is_in_use(cq) && !cq_is_shared(cq)) {
		polling_catch_up(shard);
		settle_claim(cq);
	}
	address = address_for_peers(cq);
	cq->arming = MAX(cq->arming, arming);
	direct_wake_arm(cq, &address);
	if (direct_wake_is_in_use(cq) && !cq_is_shared(cq) &&
	    polling_ops.set_doorbell_mask(shard, shard->polling.mask))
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
	bool is_early = board_is_event_early(&cq->on_board);

	if (--cq->queued_events)
		event_queue_move_to_back(queue_of(cq), &cq->in_channel);
	else
		event_queue_take(queue_of(cq), &cq->in_channel);
	cq->fetched_events++;
	soft_channel(cq->ibv.channel)->has_had_event = true;
	return is_early;
}

/* The CQ cannot be destroyed meanwhile, because its event has not been acknowledged. */
static void receive_for_event(struct soft_cq *cq)
{
	shard_lock(cq->shard);
	settle_claim(cq);
	shard_unlock(cq->shard);
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **ibv,
			    void **cq_context)
{
	WATCH_CALL(ibv_get_cq_event, verbs_minus_one);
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
