/* Completion queues. */
#include <sched.h>
#include <stdlib.h>

#include "base/hint.h"
#include "base/log.h"
#include "verbs/calls.h"
#include "verbs/cq_lock.h"

/* A poller that shares its core with its peer has to let that peer run. */
enum { EMPTY_POLLS_PER_YIELD = 256 };

struct list all_cqs = LIST_INIT(all_cqs);

static void free_cq(void *cq)
{
	work_queue_free(&soft_cq(cq)->entries);
	free(cq);
}

static unsigned count_unacked(const void *object)
{
	const struct soft_cq *cq = object;

	return MAX((int32_t)(cq->fetched_events - cq->ibv.comp_events_completed), 0) +
	       cq->async.unacked;
}

static const struct object_type cq_type = { "CQ", free_cq, count_unacked };

static int check_size(int64_t cqe)
{
	if (cqe < 1)
		return refuse(EINVAL, "cqe is %d, and must be at least 1", (int)cqe);
	return check_limit("cqe", cqe, LIMIT_CQE);
}

/* Adapters add one entry to the requested size, and then round it up. */
static uint32_t depth_for(uint32_t cqe)
{
	return queue_depth_for(cqe + !strict_has(STRICT_QUEUE_SIZE), LIMIT_CQE);
}

static int publish(struct soft_cq *cq, unsigned comp_vector)
{
	int err = handle_add(&cq->handle, OBJECT_CQ, &cq->ibv.handle);

	if (err)
		return err;
	cq->shard = shard_choose(comp_vector);
	list_append(&all_cqs, &cq->in_all);
	if (cq->parent_domain)
		pd_add_users(cq->parent_domain, OBJECT_CQ, 1);
	if (cq->ibv.channel)
		channel_join(cq);
	return 0;
}

struct soft_cq *cq_create(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr,
			  size_t entry_size)
{
	struct ibv_comp_channel *channel = attr->channel;
	struct soft_cq *cq;
	int err = context_check(context) ?: lifetime_check(channel);

	if (!err)
		err = check_size(attr->cqe)
			      ?: refuse_above("comp_vector", attr->comp_vector, SHARD_COUNT - 1);
	if (!err && channel && channel->context != context)
		err = refuse(EINVAL, "the channel belongs to another context");
	if (err)
		return verbs_no_object("ibv_create_cq", err);
	cq = calloc(1, sizeof(*cq));
	if (!cq || work_queue_init(&cq->entries, depth_for(attr->cqe), entry_size)) {
		free(cq);
		return verbs_no_object("ibv_create_cq", -ENOMEM);
	}
	cq->ibv = (struct ibv_cq){ .context = context,
				   .channel = channel,
				   .cq_context = attr->cq_context,
				   .cqe = (int)cq->entries.depth,
				   .mutex = PTHREAD_MUTEX_INITIALIZER };
	cq->parent_domain = cq_init_attr_parent_domain(attr);
	cq->strict.ibv = &cq->ibv;
	cq->batch = (struct mutex)MUTEX_INIT(MUTEX_BATCH);
	cq->lock = (struct lock)LOCK_INIT(LOCK_SHARED_CQ);
	err = LOCKED(publish(cq, attr->comp_vector));
	if (err) {
		free_cq(cq);
		return verbs_no_object("ibv_create_cq", err);
	}
	lifetime_begin(&cq_type, cq);
	return cq;
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				    struct ibv_comp_channel *channel, int comp_vector)
{
	WATCH_CALL(ibv_create_cq, verbs_null);
	struct ibv_cq_init_attr_ex attr = { cqe, cq_context, channel, comp_vector };
	struct soft_cq *cq = cq_create(context, &attr, sizeof(struct ibv_wc));

	return cq ? &cq->ibv : NULL;
}

static int withdraw(struct soft_cq *cq)
{
	if (cq->users)
		return refuse(EBUSY, "the CQ is still used by %s",
			      users_of(&cq->ibv, cq->users).text);
	handle_remove(&cq->handle, OBJECT_CQ);
	list_remove(&cq->in_all);
	if (cq->parent_domain)
		pd_add_users(cq->parent_domain, OBJECT_CQ, -1);
	async_discard(cq->ibv.context, &cq->async);
	if (cq->ibv.channel)
		channel_leave(cq);
	return 0;
}

EXPORT int ibv_destroy_cq(struct ibv_cq *ibv)
{
	WATCH_CALL(ibv_destroy_cq, verbs_errno);
	int err = cq_check(ibv);
	struct soft_cq *cq;

	if (err || POSTPONED(ibv_destroy_cq, ibv))
		return verbs_errno(err);
	cq = soft_cq(ibv);
	err = LOCKED(withdraw(cq));
	if (err)
		return verbs_errno(err);
	channel_await_acks(__func__, cq);
	async_await_acks(__func__, &cq->async);
	lifetime_end(&cq_type, cq);
	return 0;
}

EXPORT int ibv_resize_cq(struct ibv_cq *ibv, int cqe)
{
	WATCH_CALL(ibv_resize_cq, verbs_errno);
	struct work_queue *entries;
	int err = cq_check(ibv) ?: check_size(cqe);

	if (err)
		return verbs_errno(err);
	entries = &soft_cq(ibv)->entries;
	cq_lock(soft_cq(ibv));
	err = work_queue_count(entries) > (uint32_t)cqe
		      ? refuse(EINVAL, "the CQ holds %u completions, more than the new size of %d",
			       work_queue_count(entries), cqe)
		      : work_queue_resize(entries, depth_for(cqe));
	ibv->cqe = (int)entries->depth;
	cq_unlock(soft_cq(ibv));
	return verbs_errno(err);
}

COLD static void overflow(struct soft_cq *cq, const struct ibv_wc *lost)
{
	if (cq->has_overflowed)
		return;
	cq->has_overflowed = true;
	if (strict_has(STRICT_CQ_OVERFLOW))
		strict_report_overflow(&cq->ibv, lost);
	else
		log_warn("a CQ of %d entries has overflowed, and completions are lost",
			 cq->ibv.cqe);
	async_raise(
		cq->ibv.context,
		(struct ibv_async_event){ .element.cq = &cq->ibv, .event_type = IBV_EVENT_CQ_ERR },
		&cq->async);
}

static bool is_full(const struct soft_cq *cq)
{
	return work_queue_count(&cq->entries) == cq->entries.depth;
}

/* Returns false if @wc is lost. */
static bool make_room(struct soft_cq *cq, const struct ibv_wc *wc)
{
	if (!is_full(cq))
		return true;
	if (cq->ignores_overflow)
		cq->entries.head++;
	else
		overflow(cq, wc);
	return cq->ignores_overflow;
}

/* Unlike an assignment, this lets the compiler keep an inlined caller's @from in registers. */
static struct ibv_wc *copy_members(struct ibv_wc *to, const struct ibv_wc *from)
{
	to->wr_id = from->wr_id;
	to->status = from->status;
	to->opcode = from->opcode;
	to->vendor_err = from->vendor_err;
	to->byte_len = from->byte_len;
	to->imm_data = from->imm_data;
	to->qp_num = from->qp_num;
	to->src_qp = from->src_qp;
	to->wc_flags = from->wc_flags;
	to->pkey_index = from->pkey_index;
	to->slid = from->slid;
	to->sl = from->sl;
	to->dlid_path_bits = from->dlid_path_bits;
	return to;
}

static void add_entry(struct soft_cq *cq, const struct ibv_wc *wc, bool solicited)
{
	struct ibv_wc *entry = work_queue_at(&cq->entries, cq->entries.tail++);

	copy_members(entry, wc);
	if (unlikely(cq->entries.entry_size > sizeof(*wc)))
		cq_stamp(container_of(entry, struct cq_entry, wc));
	if (unlikely(cq->arming) &&
	    cq->arming >= (solicited || wc->status ? CQ_ARMED_SOLICITED : CQ_ARMED))
		channel_notify(cq);
}

NOINLINE static bool add_under_lock(struct soft_cq *cq, const struct ibv_wc *wc, bool solicited)
{
	bool is_added;

	cq_lock_entries(cq);
	is_added = make_room(cq, wc);
	if (is_added)
		add_entry(cq, wc, solicited);
	cq_unlock_entries(cq);
	return is_added;
}

bool cq_add(struct ibv_cq *ibv, const struct ibv_wc *wc, bool solicited)
{
	struct soft_cq *cq = soft_cq(ibv);

	assert(lock_state.held & cq_shard_set(cq) << LOCK_SHARD);
	if (unlikely(cq_is_shared(cq) || is_full(cq)))
		return add_under_lock(cq, copy_members(&(struct ibv_wc){ 0 }, wc), solicited);
	add_entry(cq, wc, solicited);
	return true;
}

static void purge(struct ibv_cq *ibv, uint32_t qpn, bool keeps_successes)
{
	struct work_queue *entries;
	uint32_t kept;

	if (!ibv)
		return;
	entries = &soft_cq(ibv)->entries;
	cq_lock_entries(soft_cq(ibv));
	kept = entries->head;
	for (uint32_t index = entries->head; index != entries->tail; index++) {
		const struct ibv_wc *wc = work_queue_at(entries, index);
		bool stays = wc->qp_num != qpn || (keeps_successes && !wc->status);

		if (stays && kept++ != index)
			memcpy(work_queue_at(entries, kept - 1), wc, entries->entry_size);
	}
	entries->tail = kept;
	cq_unlock_entries(soft_cq(ibv));
}

void qp_purge_completions(const struct ibv_qp *qp, bool keeps_successes)
{
	purge(qp->send_cq, qp->qp_num, keeps_successes);
	if (qp->recv_cq != qp->send_cq)
		purge(qp->recv_cq, qp->qp_num, keeps_successes);
}

/* The CQ has at least @count, which is not 0. */
static void take_entries(struct soft_cq *cq, uint32_t count, uint8_t *entries, size_t entry_size)
{
	struct work_queue *queue = &cq->entries;
	uint32_t head = queue->head, end = head + count, tail = queue->tail;

	do
		entries = (uint8_t *)memcpy(entries, work_queue_at(queue, head), entry_size) +
			  entry_size;
	while (++head != end);
	queue->head = end;
	/* An empty CQ restarts at its first entry, so that most of a large one is never touched. */
	if (end == tail)
		queue->head = queue->tail = 0;
}

/*
 * Whether the program, which has just polled @first, may go on to watch its memory. --strict does
 * not wait for a reply, because that could hide a read of the reply that comes too early.
 */
static bool may_await_reply(const struct soft_cq *cq, const struct ibv_wc *first)
{
	return first->opcode == IBV_WC_RDMA_WRITE && !first->status &&
	       !work_queue_count(&cq->entries) && !cq->arming && !cq_is_shared(cq) &&
	       !strict_is_on();
}

/* The caller has called cq_lock(), which this undoes. */
static int poll_locked(struct soft_cq *cq, int count, void *entries, size_t entry_size)
{
	bool yields;
	int taken;

	if ((int)work_queue_count(&cq->entries) < count)
		cq_visit_shards(cq, polling_poll, cq->arming);
	taken = MIN(MAX(count, 0), (int)work_queue_count(&cq->entries));
	if (taken)
		take_entries(cq, taken, entries, entry_size);
	if (strict_is_on())
		strict_note_poll(cq_shard_set(cq), taken, entries, entry_size);
	cq->empty_polls = taken ? 0 : cq->empty_polls + 1;
	yields = !taken && cq->empty_polls % EMPTY_POLLS_PER_YIELD == 0;
	if (taken && unlikely(may_await_reply(cq, entries))) {
		/* The CQ may become shared meanwhile, but only this lock is held. */
		polling_await_reply(cq->shard);
		shard_unlock(cq->shard);
	} else {
		cq_unlock(cq);
	}
	if (yields)
		sched_yield();
	return taken;
}

NOINLINE int cq_poll(struct soft_cq *cq, int count, void *entries, size_t entry_size)
{
	int err = call_is_reentrant() ? -EDEADLK : lifetime_check(&cq->ibv);

	if (err)
		return -verbs_result("ibv_poll_cq", err);
	cq_lock(cq);
	return poll_locked(cq, count, entries, entry_size);
}

/* The caller holds the lock of the CQ's own shard, and may well come back for it at once. */
HOT NOINLINE static int poll_for_more(struct soft_cq *cq, int count, struct ibv_wc *wc)
{
	const struct lock *lock = &cq->shard->lock;
	int taken;

	if (cq_is_shared(cq))
		cq_lock_shared(cq);
	taken = poll_locked(cq, count, wc, sizeof(*wc));
	if (load_relaxed(&lock->waiters))
		lock_let_waiters_pass(lock);
	return taken;
}

/* A CQ that holds as many completions as are asked for has only to copy them. */
HOT int soft_poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wc)
{
	struct soft_cq *cq = soft_cq(ibv);
	struct lock *lock = &cq->shard->lock;

	if (unlikely(call_is_reentrant() || strict_is_on()))
		return cq_poll(cq, count, wc, sizeof(*wc));
	lock_take(lock);
	if (cq_is_shared(cq) || count - 1U >= work_queue_count(&cq->entries))
		return poll_for_more(cq, count, wc);
	take_entries(cq, count, (uint8_t *)wc, sizeof(*wc));
	cq->empty_polls = 0;
	lock_release(lock);
	return count;
}
