#include "carrier/shm/link.h"

#include <stdlib.h>

#include "base/descriptor.h"
#include "base/hint.h"
#include "base/log.h"
#include "carrier/shm/records.h"
#include "carrier/shm/wake.h"

#define REVIEW_NS (10 * NS_PER_MS)
/* A store leaves its core's buffer within microseconds, and at once if its thread is preempted. */
#define SECOND_LOOK_NS (500 * NS_PER_US)
#define TRIM_NS (250 * NS_PER_MS)

enum {
	URGENT_ROOM = 8 << 10,
	/* This many links stay active even when idle: polling them costs less than a wake-up. */
	ALWAYS_ACTIVE = 8,
	/* A batch is what one acknowledgement, and one release of the ring, covers at most. */
	BATCH_BYTES = 32 << 10,
	/* Each record counts as this much longer, so that a batch has at most 32. */
	RECORD_OVERHEAD = BATCH_BYTES / 32 - RING_ALIGN,
	/*
	 * How many of the process's rings may use all of their memory at once. The rest stay lean.
	 */
	MAX_FULL_RINGS = 32,
};

uint32_t links_capture_id, links_epoch;
static atomic_uint full_ring_count;

/* Active links */

/* Returns true if records are waiting, which the old mask may have hidden. */
static bool show_mask(struct link *link, unsigned mask)
{
	if (link->is_steady && !(mask & DOORBELL_STEADY))
		timer_start_coarse(&link->shard->timers, &link->second_look, SECOND_LOOK_NS);
	link->is_steady = link->peer && mask & DOORBELL_STEADY;
	return doorbell_set_mask(link->theirs ? &link->theirs->reader : NULL,
				 link->ours ? &link->ours->writer : NULL, mask, &link->in);
}

static void deactivate(struct link *link)
{
	link->shard->active_link_count -= list_is_linked(&link->in_active);
	list_remove(&link->in_active);
}

static void review_active(struct timer *timer)
{
	struct shard *shard = container_of(timer, struct shard, link_review);

	list_for_each_entry(struct link, link, &shard->active_links, in_active) {
		uint64_t position = link->in.position + link->out.position;

		if (position == link->reviewed_position &&
		    shard->active_link_count > ALWAYS_ACTIVE && !link->is_blocked &&
		    !link->unrung && !show_mask(link, 0))
			deactivate(link);
		link->reviewed_position = position;
	}
	if (shard->active_link_count > ALWAYS_ACTIVE)
		timer_start(&shard->timers, timer, REVIEW_NS);
}

/* The caller looks at the ring afterwards, or has had the mask at 0 until now. */
static NOINLINE void activate(struct link *link)
{
	struct shard *shard = link->shard;

	if (!list_is_linked(&link->in_active)) {
		list_append(&shard->active_links, &link->in_active);
		shard->active_link_count++;
	}
	show_mask(link, shard->polling.mask | DOORBELL_ACTIVE);
	shard->link_review.fire = review_active;
	if (shard->active_link_count > ALWAYS_ACTIVE && !timer_is_running(&shard->link_review))
		timer_start(&shard->timers, &shard->link_review, REVIEW_NS);
}

static void defer_flush(struct link *link)
{
	if (unlikely(!list_is_linked(&link->in_active)))
		activate(link);
	shard_defer(link->shard, &link->flush);
}

bool links_set_mask(struct shard *shard, unsigned mask)
{
	bool has_work = false;

	list_for_each_entry(struct link, link, &shard->active_links, in_active)
		if (link->peer)
			has_work |= show_mask(link, mask | DOORBELL_ACTIVE) || link->is_blocked;
	return has_work;
}

void link_answer_doorbell(struct link *link)
{
	activate(link);
	if (link->shard->board)
		board_review_unsent(link->shard->board);
}

/* The memory that our ring takes up */

/* Returns false if the ring has all of its memory already, or too many others have theirs. */
static bool widen(struct link *link)
{
	if (!link->out.is_lean || load_relaxed(&full_ring_count) >= MAX_FULL_RINGS)
		return false;
	link->out.is_lean = ++full_ring_count > MAX_FULL_RINGS;
	full_ring_count -= link->out.is_lean;
	link->out.is_spread = true;
	return !link->out.is_lean;
}

static void make_lean(struct link *link)
{
	full_ring_count -= !link->out.is_lean;
	link->out.is_lean = true;
}

static NOINLINE void trim_later(struct link *link)
{
	link->trim_position = link->out.position;
	timer_start_coarse(&link->shard->timers, &link->trim, TRIM_NS);
}

static void trim_if_idle(struct timer *timer)
{
	struct link *link = container_of(timer, struct link, trim);

	if (link->out.position != link->trim_position ||
	    !ring_is_released(&link->out, link->out.position)) {
		trim_later(link);
		return;
	}
	shared_discard_ring(link->ours);
	link->out.is_spread = false;
	make_lean(link);
}

/* Sending */

static void advance_round(struct link *link, uint32_t steps)
{
	atomic_store_explicit(&link->ours->round, load_relaxed(&link->ours->round) + steps,
			      memory_order_release);
}

static void add_waiter(struct link *link, struct task *waiter)
{
	task_append(&link->waiters, waiter);
	if (list_is_linked(&link->round_end.node))
		return;
	task_append(&link->waiters, &link->round_end);
	advance_round(link, 1);
}

static void end_round(struct task *task)
{
	struct link *link = container_of(task, struct link, round_end);
	bool has_waiters = !list_is_empty(&link->waiters);

	if (has_waiters)
		task_append(&link->waiters, task);
	advance_round(link, has_waiters ? 2 : 1);
}

/* Returns true if the ring has room after all. */
static NOINLINE bool make_room(struct link *link, uint32_t size, uint32_t spare,
			       struct task *waiter)
{
	if (widen(link) && ring_has_room(&link->out, size, spare))
		return true;
	if (waiter)
		add_waiter(link, waiter);
	link->is_blocked = true;
	defer_flush(link);
	return false;
}

uint8_t *link_reserve(struct link *link, uint32_t size, uint32_t body, bool is_urgent,
		      struct task *waiter)
{
	uint32_t spare = is_urgent ? 0 : URGENT_ROOM;

	assert(shard_is_locked(link->shard));
	return likely(ring_has_room(&link->out, size, spare)) ||
			       make_room(link, size, spare, waiter)
		       ? ring_reserve(&link->out, size, body)
		       : NULL;
}

/* While both ends poll steadily and the ring needs no trimming, a flush would do nothing. */
void link_wake_peer(struct link *link, unsigned traffic)
{
	if (traffic == TRAFFIC_AWAITED && link->is_steady && !link->out.is_spread &&
	    doorbell_is_steady(&link->ours->reader))
		return;
	link->written |= traffic;
	defer_flush(link);
}

/* A waiter that fills the ring again goes to the back, so all get their turn. */
static NOINLINE void resume_senders(struct link *link)
{
	while (!list_is_empty(&link->waiters)) {
		struct task *waiter;

		if (!doorbell_ask_for_room(&link->ours->writer, &link->out, RING_MAX_RECORD,
					   URGENT_ROOM + (link->out.is_lean ? 0 : RING_MAX_RECORD)))
			return;
		waiter = task_pop(&link->waiters);
		waiter->run(waiter);
	}
	link->is_blocked = false;
	store_relaxed(&link->ours->writer.wants_room, 0);
}

static void check_for_stall(struct timer *timer)
{
	struct link *link = container_of(timer, struct link, stall);

	link->is_stalled = !ring_is_released(&link->out, link->stall_position + 1);
	list_move_all(&link->shard->tasks, &link->waiters);
}

bool link_is_stalled(struct link *link)
{
	link->is_stalled &= link->out.released == link->stall_position;
	if (!link->is_stalled && !timer_is_running(&link->stall)) {
		link->stall_position = link->out.released;
		timer_start(&link->shard->timers, &link->stall, STALL_NS);
	}
	return link->is_stalled;
}

/* Receiving */

COLD void peer_break_off(const struct peer *peer)
{
	log_warn("the process in slot %u broke the rules of its link; dropping it", peer->slot);
	sys_own(shutdown, peer->fd, SHUT_RDWR);
}

static bool can_receive(const struct link *link)
{
	return ring_has_records(&link->in) && !link->is_broken && !link->is_receiving;
}

COLD static void break_off(struct link *link)
{
	link->is_broken = true;
	if (link->peer)
		peer_break_off(link->peer);
}

HOT static NOINLINE void receive_batch(struct link *link)
{
	uint64_t limit = link->in.position + BATCH_BYTES;
	struct ring_record record;
	int result;

	assert(shard_is_locked(link->shard));
	link->is_receiving = true;
	while ((result = ring_read(&link->in, &record))) {
		if (unlikely(result < 0 || !record_receive(link, record))) {
			break_off(link);
			break;
		}
		limit -= RECORD_OVERHEAD;
		if (link->in.position >= limit)
			break;
	}
	link->is_receiving = false;
	/* The flush goes last: a peer that sees its records released must also see our answers. */
	link->has_read = true;
	if (link->shard->tasks.prev == &link->flush.node)
		return;
	task_cancel(&link->flush);
	defer_flush(link);
}

void link_drain(struct link *link)
{
	uint64_t limit = link->in.position + RING_SIZE;

	while (can_receive(link) && link->in.position < limit)
		receive_batch(link);
}

/* Find any record or room that we missed as steady polling ended. See carrier/shm/doorbell.h. */
static void look_again(struct timer *timer)
{
	struct link *link = container_of(timer, struct link, second_look);

	link_drain(link);
	if (link->is_blocked)
		defer_flush(link);
}

bool links_receive(struct shard *shard)
{
	bool has_more = false;

	list_for_each_entry(struct link, link, &shard->active_links, in_active) {
		if (can_receive(link)) {
			receive_batch(link);
			has_more |= can_receive(link);
		} else if (link->is_blocked) {
			defer_flush(link);
		}
	}
	return has_more;
}

/* Runs once after any number of reads and writes, before the lock is released. */
HOT static void flush(struct task *task)
{
	struct link *link = container_of(task, struct link, flush);

	if (link->has_read)
		ring_release(&link->in);
	if (unlikely(link->is_blocked)) {
		resume_senders(link);
		task_cancel(task);
	}
	if (link->peer && doorbell_is_due(link->written ? &link->ours->reader : NULL, link->written,
					  link->has_read ? &link->theirs->writer : NULL))
		wake_loop(link);
	link->written = 0;
	link->has_read = false;
	if (unlikely(link->out.is_spread) && !timer_is_running(&link->trim))
		trim_later(link);
	if (!link->peer && can_receive(link))
		receive_batch(link);
}

/* Opening and closing */

static struct link *find_or_make(struct shard *shard, struct peer *peer, uint16_t address)
{
	struct link *link = link_find(shard, address);

	if (link || !(link = malloc(sizeof(*link))))
		return link;
	*link = (struct link){ .shard = shard,
			       .peer = peer,
			       .slot = slot_of_address(address),
			       .flush.run = flush,
			       .second_look.fire = look_again,
			       .out.is_lean = true,
			       .waiters = LIST_INIT(link->waiters),
			       .round_end.run = end_round,
			       .trim.fire = trim_if_idle,
			       .stall.fire = check_for_stall };
	table_insert(&shard->links_by_address, &link->by_address, address);
	list_append(&shard->links, &link->in_all);
	return link;
}

static void attach_theirs(struct link *link, struct shared *theirs)
{
	link->theirs = theirs;
	link->in.memory = &theirs->ring;
	link->capture_id = theirs->capture_id;
	theirs->has_offered = link->ours != NULL;
	wake_show_board(link);
}

int link_offer(struct shard *shard, struct peer *peer, uint16_t address, struct link **new)
{
	struct link *link = *new = find_or_make(shard, peer, address);
	struct shared *ours = NULL;
	int err, fd = link ? shared_create(peer ? "urcm-link" : NULL, sizeof(*ours), (void **)&ours)
			   : -ENOMEM;

	if (!ours)
		return fd;
	ours->capture_id = links_capture_id;
	ours->epoch = shard == control_shard ? links_epoch : 0;
	if (peer) {
		err = wake_notify(link, NOTICE_RING, fd);
		sys(close, fd);
		if (err) {
			shared_unmap(ours);
			return err;
		}
		peer->offered_rings |= ring_bit(shard->index, index_of_address(address));
	}
	if (link->theirs)
		link->theirs->has_offered = true;
	link->ours = ours;
	link->out.memory = &ours->ring;
	if (!peer)
		attach_theirs(link, ours);
	activate(link);
	return 0;
}

static int accept_ring(struct link *link, int fd)
{
	void *memory = NULL;
	int err = link->theirs ? -EPROTO : shared_map(fd, sizeof(*link->theirs), &memory);

	if (!err)
		attach_theirs(link, memory);
	return err;
}

int link_take_notice(struct shard *shard, struct peer *peer, const struct notice *notice, int fd)
{
	struct link *link = find_or_make(shard, peer, shard_address(peer->slot, notice->from));
	int err = 0;

	if (!link)
		return -ENOMEM;
	if (notice->kind == NOTICE_RING)
		err = fd < 0 ? fd : accept_ring(link, fd);
	else if (notice->kind == NOTICE_BOARD)
		wake_accept_board(link, fd);
	else if (notice->kind != NOTICE_DOORBELL)
		err = -EPROTO;
	link_answer_doorbell(link);
	return err;
}

void link_close(struct link *link)
{
	struct shard *shard = link->shard;

	shard->closed_links++;
	task_cancel(&link->round_end);
	list_move_all(&shard->tasks, &link->waiters);
	task_cancel(&link->flush);
	timer_stop(&shard->timers, &link->second_look);
	timer_stop(&shard->timers, &link->trim);
	timer_stop(&shard->timers, &link->stall);
	make_lean(link);
	shared_unmap(link->ours);
	if (link->peer)
		shared_unmap(link->theirs);
	wake_forget(link);
	deactivate(link);
	list_remove(&link->in_all);
	table_remove(&shard->links_by_address, &link->by_address);
	free(link);
}

void links_each(struct shard *shard, uint16_t slot, void (*visit)(struct link *link))
{
	for (unsigned index = 0; index <= SHARD_COUNT; index++) {
		struct link *link = link_find(shard, shard_address(slot, index));

		if (link)
			visit(link);
	}
}

void links_close(struct shard *shard)
{
	list_for_each_entry(struct link, link, &shard->links, in_all) {
		list_clear(&link->waiters);
		link_close(link);
	}
	wake_close(shard);
}
