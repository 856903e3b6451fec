/* Completion queues and completion channels. */
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/acks.h"
#include "base/log.h"
#include "device/internal.h"
#include "fabric/progress.h"

/* A poller that shares its core with its peer has to let that peer run. */
enum { EMPTY_POLLS_PER_YIELD = 512 };

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct soft_channel *channel = context ? malloc(sizeof(*channel)) : verbs_null(-EINVAL);
	int err;

	if (!channel)
		return NULL;
	engine_lock();
	err = mailbox_open(&channel->events);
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
		mailbox_close(soft_channel(channel)->events);
		free(soft_channel(channel));
	}
	engine_unlock();
	return verbs_errno(is_in_use ? -EBUSY : 0);
}

static int init_entries(struct work_queue *entries, int cqe)
{
	if (cqe < 1 || cqe > MAX_CQE)
		return -EINVAL;
	/* Hardware rounds up like this, and programs that ask for too few get by on it. */
	return work_queue_init(entries, MIN(cqe + 1, MAX_CQE), sizeof(struct ibv_wc));
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				    struct ibv_comp_channel *channel, int comp_vector)
{
	struct soft_cq *cq;
	int err;

	if (!context || comp_vector != 0 || (channel && channel->context != context))
		return verbs_null(-EINVAL);
	cq = calloc(1, sizeof(*cq));
	err = cq ? init_entries(&cq->entries, cqe) : -ENOMEM;
	if (err) {
		free(cq);
		return verbs_null(err);
	}
	cq->ibv = (struct ibv_cq){ .context = context,
				   .channel = channel,
				   .cq_context = cq_context,
				   .cqe = (int)cq->entries.depth };
	if (channel) {
		engine_lock();
		channel->refcnt++;
		engine_unlock();
	}
	return &cq->ibv;
}

static void set_arming(struct soft_cq *cq, enum cq_arming arming)
{
	enum cq_arming old = cq->arming;

	cq->arming = arming;
	if (!old && arming)
		progress_expect_sleep();
	else if (old && !arming)
		progress_expect_waking();
}

static const char *unacked_event(const void *object)
{
	const struct soft_cq *cq = object;

	return (int32_t)(cq->fetched_events - cq->ibv.comp_events_completed) > 0
		       ? "a completion event"
		       : NULL;
}

EXPORT int ibv_destroy_cq(struct ibv_cq *ibv)
{
	struct soft_cq *cq;

	if (!ibv)
		return verbs_errno(-EINVAL);
	cq = soft_cq(ibv);
	engine_lock();
	if (cq->users) {
		engine_unlock();
		return verbs_errno(-EBUSY);
	}
	set_arming(cq, CQ_UNARMED);
	async_discard(ibv->context, &cq->async);
	if (ibv->channel) {
		mailbox_withdraw(soft_channel(ibv->channel)->events, &cq->in_channel);
		ibv->channel->refcnt--;
	}
	engine_unlock();

	acks_wait(__func__, unacked_event, cq);
	async_await_acks(__func__, &cq->async);
	work_queue_free(&cq->entries);
	free(cq);
	return 0;
}

static void push(struct work_queue *entries, const struct ibv_wc *wc)
{
	*(struct ibv_wc *)work_queue_at(entries, entries->tail++) = *wc;
}

static const struct ibv_wc *pop(struct work_queue *entries)
{
	return work_queue_at(entries, entries->head++);
}

EXPORT int ibv_resize_cq(struct ibv_cq *ibv, int cqe)
{
	struct work_queue old, new;
	int err = ibv ? init_entries(&new, cqe) : -EINVAL;

	if (err)
		return verbs_errno(err);
	engine_lock();
	old = soft_cq(ibv)->entries;
	if (work_queue_count(&old) > (uint32_t)cqe) {
		err = -EINVAL;
	} else {
		while (work_queue_count(&old))
			push(&new, pop(&old));
		soft_cq(ibv)->entries = new;
		ibv->cqe = (int)new.depth;
	}
	engine_unlock();
	work_queue_free(err ? &new : &old);
	return verbs_errno(err);
}

static void overflow(struct soft_cq *cq)
{
	if (cq->has_overflowed)
		return;
	cq->has_overflowed = true;
	log_warn("a CQ of %d entries has overflowed, and completions are lost", cq->ibv.cqe);
	async_raise(
		cq->ibv.context,
		(struct ibv_async_event){ .element.cq = &cq->ibv, .event_type = IBV_EVENT_CQ_ERR },
		&cq->async);
}

void cq_add(struct ibv_cq *ibv, const struct ibv_wc *wc, bool solicited)
{
	struct soft_cq *cq = soft_cq(ibv);

	if (work_queue_count(&cq->entries) == cq->entries.depth) {
		overflow(cq);
		return;
	}
	push(&cq->entries, wc);
	atomic_store_explicit(&cq->has_entries, true, memory_order_relaxed);
	if (cq->arming < (solicited || wc->status ? CQ_ARMED_SOLICITED : CQ_ARMED))
		return;
	set_arming(cq, CQ_UNARMED);
	if (cq->queued_events++ == 0)
		mailbox_post(soft_channel(ibv->channel)->events, &cq->in_channel);
}

static int take_entries(struct soft_cq *cq, int count, struct ibv_wc *wc)
{
	int taken = 0;

	while (taken < count && work_queue_count(&cq->entries))
		wc[taken++] = *pop(&cq->entries);
	if (!work_queue_count(&cq->entries)) {
		/* Starting over keeps a large CQ from becoming resident. */
		cq->entries.head = cq->entries.tail = 0;
		atomic_store_explicit(&cq->has_entries, false, memory_order_relaxed);
	}
	return taken;
}

int soft_poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wc)
{
	struct soft_cq *cq = soft_cq(ibv);
	bool may_receive = progress_poll();
	unsigned empty_polls;
	int taken = 0;

	if (may_receive || atomic_load_explicit(&cq->has_entries, memory_order_relaxed)) {
		engine_lock();
		if (may_receive && (int)work_queue_count(&cq->entries) < count)
			progress_make();
		taken = take_entries(cq, count, wc);
		engine_unlock();
	}
	empty_polls = taken ? 0 : atomic_load_explicit(&cq->empty_polls, memory_order_relaxed) + 1;
	atomic_store_explicit(&cq->empty_polls, empty_polls, memory_order_relaxed);
	if (!taken && empty_polls % EMPTY_POLLS_PER_YIELD == 0)
		sched_yield();
	return taken;
}

int soft_req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	struct soft_cq *cq = soft_cq(ibv);

	if (!ibv->channel)
		return 0;
	engine_lock();
	set_arming(cq, MAX(cq->arming, solicited_only ? CQ_ARMED_SOLICITED : CQ_ARMED));
	engine_unlock();
	return 0;
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **ibv,
			    void **cq_context)
{
	struct mailbox *box;
	struct list *node;
	int err;

	if (!channel || !ibv || !cq_context)
		return verbs_minus_one(-EINVAL);
	box = soft_channel(channel)->events;
	engine_lock();
	err = mailbox_wait(box, &node);
	if (!err) {
		struct soft_cq *cq = container_of(node, struct soft_cq, in_channel);

		if (--cq->queued_events == 0)
			mailbox_withdraw(box, node);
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
