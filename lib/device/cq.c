/* Completion queues. */
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/log.h"
#include "device/internal.h"
#include "fabric/progress.h"

/* A poller that shares its core with its peer has to let that peer run. */
enum { EMPTY_POLLS_PER_YIELD = 512 };
enum { POLLS_PER_SAMPLE = 16 };

static bool is_size(int64_t cqe)
{
	return cqe >= 1 && cqe <= MAX_CQE;
}

/* Hardware rounds up like this, and programs that ask for too few get by on it. */
static uint32_t depth_for(uint32_t cqe)
{
	return MIN(cqe + 1, MAX_CQE);
}

static int publish(struct soft_cq *cq)
{
	int err = handle_add(&cq->handle, OBJECT_CQ, &cq->ibv.handle);

	if (!err && cq->ibv.channel)
		cq->ibv.channel->refcnt++;
	return err;
}

struct soft_cq *cq_create(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr,
			  size_t entry_size)
{
	struct ibv_comp_channel *channel = attr->channel;
	struct soft_cq *cq;
	int err;

	if (!context || !is_size(attr->cqe) || attr->comp_vector ||
	    (channel && channel->context != context))
		return verbs_null(-EINVAL);
	cq = calloc(1, sizeof(*cq));
	if (!cq || work_queue_init(&cq->entries, depth_for(attr->cqe), entry_size)) {
		free(cq);
		return verbs_null(-ENOMEM);
	}
	cq->ibv = (struct ibv_cq){ .context = context,
				   .channel = channel,
				   .cq_context = attr->cq_context,
				   .cqe = (int)cq->entries.depth,
				   .mutex = PTHREAD_MUTEX_INITIALIZER };
	err = LOCKED(publish(cq));
	if (err) {
		work_queue_free(&cq->entries);
		free(cq);
		return verbs_null(err);
	}
	return cq;
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				    struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq_init_attr_ex attr = { cqe, cq_context, channel, comp_vector };
	struct soft_cq *cq = cq_create(context, &attr, sizeof(struct ibv_wc));

	return cq ? &cq->ibv : NULL;
}

EXPORT int ibv_destroy_cq(struct ibv_cq *ibv)
{
	int err = cq_check(ibv);
	struct soft_cq *cq;

	if (err)
		return verbs_errno(err);
	cq = soft_cq(ibv);
	engine_lock();
	if (cq->users) {
		engine_unlock();
		return verbs_errno(-EBUSY);
	}
	handle_remove(&cq->handle, OBJECT_CQ);
	async_discard(ibv->context, &cq->async);
	if (ibv->channel)
		channel_leave(cq);
	engine_unlock();

	channel_await_acks(__func__, cq);
	async_await_acks(__func__, &cq->async);
	work_queue_free(&cq->entries);
	free(cq);
	return 0;
}

EXPORT int ibv_resize_cq(struct ibv_cq *ibv, int cqe)
{
	struct work_queue *entries;
	int err = is_size(cqe) ? cq_check(ibv) : -EINVAL;

	if (err)
		return verbs_errno(err);
	entries = &soft_cq(ibv)->entries;
	engine_lock();
	err = work_queue_count(entries) > (uint32_t)cqe
		      ? -EINVAL
		      : work_queue_resize(entries, depth_for(cqe));
	ibv->cqe = (int)entries->depth;
	engine_unlock();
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

bool cq_add(struct ibv_cq *ibv, const struct ibv_wc *wc, bool solicited)
{
	struct soft_cq *cq = soft_cq(ibv);
	struct ibv_wc *entry;

	if (work_queue_count(&cq->entries) == cq->entries.depth) {
		if (!cq->ignores_overflow) {
			overflow(cq);
			return false;
		}
		cq->entries.head++;
	}
	entry = work_queue_at(&cq->entries, cq->entries.tail++);
	*entry = *wc;
	if (cq->entries.entry_size > sizeof(*wc))
		cq_stamp(container_of(entry, struct cq_entry, wc));
	store_relaxed(&cq->has_entries, true);
	if (cq->arming >= (solicited || wc->status ? CQ_ARMED_SOLICITED : CQ_ARMED))
		channel_notify(cq);
	return true;
}

void cq_purge(struct ibv_cq *ibv, uint32_t qpn)
{
	struct work_queue *entries = ibv ? &soft_cq(ibv)->entries : &(struct work_queue){ 0 };
	uint32_t kept = entries->head;

	for (uint32_t index = entries->head; index != entries->tail; index++) {
		const struct ibv_wc *wc = work_queue_at(entries, index);

		if (wc->qp_num != qpn)
			memmove(work_queue_at(entries, kept++), wc, entries->entry_size);
	}
	entries->tail = kept;
}

static int take_entries(struct soft_cq *cq, int count, uint8_t *entries, size_t entry_size)
{
	int taken = 0;

	for (; taken < count && work_queue_count(&cq->entries); taken++)
		entries = mempcpy(entries, work_queue_at(&cq->entries, cq->entries.head++),
				  entry_size);
	if (!work_queue_count(&cq->entries)) {
		/* Starting over keeps a large CQ from becoming resident. */
		cq->entries.head = cq->entries.tail = 0;
		store_relaxed(&cq->has_entries, false);
	}
	return taken;
}

int cq_poll(struct soft_cq *cq, int count, void *entries, size_t entry_size)
{
	unsigned polls = load_relaxed(&cq->polls) + 1, lane = load_relaxed(&cq->seat.lane),
		 empty_polls;
	bool may_receive = progress_poll(lane, polls);
	int taken = 0;

	store_relaxed(&cq->polls, polls);
	if (polls % POLLS_PER_SAMPLE == 0)
		seat_note_poll(&cq->seat);
	if (may_receive || load_relaxed(&cq->has_entries)) {
		lane = engine_lock_lane(&cq->seat.lane);
		if (may_receive && (int)work_queue_count(&cq->entries) < count)
			progress_make(lane);
		taken = take_entries(cq, count, entries, entry_size);
		if (taken && !work_queue_count(&cq->entries))
			progress_linger(lane);
		engine_unlock_lane(lane);
	}
	empty_polls = taken ? 0 : load_relaxed(&cq->empty_polls) + 1;
	store_relaxed(&cq->empty_polls, empty_polls);
	if (!taken && empty_polls % EMPTY_POLLS_PER_YIELD == 0) {
		progress_help(lane);
		sched_yield();
	}
	return taken;
}

HOT int soft_poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wc)
{
	return cq_poll(soft_cq(ibv), count, wc, sizeof(*wc));
}
