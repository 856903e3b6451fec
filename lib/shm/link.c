#include "shm/link.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/sys.h"

#define TAKING_NS NS_PER_US

enum {
	MAX_BACKLOG = 1 << 16,
	CONTROL_ROOM = 64 << 10,
	/* A batch is what one acknowledgement, and one release of the ring, covers at most. */
	BATCH_RECORDS = 64,
	BATCH_BYTES = 32 << 10,
};

struct queued_record {
	struct list node;
	unsigned kind;
	uint32_t size;
	uint8_t bytes[];
};

struct list links = LIST_INIT(links);

static bool is_self(const struct link *link)
{
	return link->fd < 0;
}

static void show_next_word(const struct link *link)
{
	berth_show(link->berth, link->is_broken ? NULL : ring_next_word(&link->in));
}

/* Sending */

uint8_t *link_reserve(struct link *link, uint32_t size, uint32_t body, unsigned flags,
		      struct task *waiter)
{
	if (!link->backlog_count &&
	    ring_has_room(&link->out, size, flags & LINK_CONTROL ? 0 : CONTROL_ROOM))
		return ring_reserve(&link->out, size, body);
	if (waiter)
		task_append(&link->waiters, waiter);
	engine_defer_in(link->writer, &link->settle);
	return NULL;
}

void link_commit(struct link *link, unsigned kind, uint32_t size, unsigned flags)
{
	ring_commit(&link->out, kind, size);
	link->written |= flags & BELL_FOR_ALL;
	engine_defer_in(link->writer, &link->settle);
}

static void write_whole(struct link *link, unsigned kind, const void *bytes, uint32_t size)
{
	memcpy(ring_reserve(&link->out, size, 0), bytes, size);
	link_commit(link, kind, size, BELL_FOR_CM);
}

void link_send(struct link *link, unsigned kind, const void *bytes, uint32_t size)
{
	struct queued_record *record;

	if (link_reserve(link, size, 0, LINK_CONTROL, NULL)) {
		write_whole(link, kind, bytes, size);
		return;
	}
	record = link->backlog_count < MAX_BACKLOG ? malloc(sizeof(*record) + size) : NULL;
	if (!record)
		return;
	*record = (struct queued_record){ .kind = kind, .size = size };
	memcpy(record->bytes, bytes, size);
	list_append(&link->backlog, &record->node);
	link->backlog_count++;
}

/* A waiter that fills the ring again goes to the back, so all get their turn. */
static void use_room(struct link *link)
{
	list_for_each(node, &link->backlog) {
		struct queued_record *record = container_of(node, struct queued_record, node);

		if (!ring_has_room(&link->out, record->size, 0))
			return;
		write_whole(link, record->kind, record->bytes, record->size);
		list_remove(node);
		link->backlog_count--;
		free(record);
	}
	while (!list_is_empty(&link->waiters) &&
	       ring_has_room(&link->out, RING_MAX_RECORD, RING_MAX_RECORD + CONTROL_ROOM)) {
		struct task *waiter = container_of(list_pop(&link->waiters), struct task, node);

		waiter->run(waiter);
	}
}

static void set_blocked(struct link *link, bool is_blocked)
{
	if (link->is_blocked == is_blocked)
		return;
	link->is_blocked = is_blocked;
	berths_add_blocked(link->writer, is_blocked ? 1 : -1);
}

static void resume_senders(struct link *link)
{
	if (!link->is_blocked && !link->backlog_count && list_is_empty(&link->waiters))
		return;
	store_relaxed(&link->ours->wants_room, 1);
	/* Pairs with the other end's fence in release(): it sees our wish, or we see its room. */
	atomic_thread_fence(memory_order_seq_cst);
	use_room(link);
	set_blocked(link, link->backlog_count || !list_is_empty(&link->waiters));
	store_relaxed(&link->ours->wants_room, link->is_blocked);
}

/* Receiving */

/* Both ends will now see a hang-up, and treat each other as dead. */
COLD static void break_off(struct link *link)
{
	log_warn("the process in slot %u broke the rules of its link; dropping it", link->home);
	link->is_broken = true;
	sys(shutdown, link->fd, SHUT_RDWR);
}

static bool has_records(const struct link *link)
{
	return link->ours && !link->is_broken && load_relaxed(ring_next_word(&link->in));
}

static void receive_batch(struct link *link)
{
	uint64_t limit = link->in.position + BATCH_BYTES;
	enum link_verdict verdict = LINK_TAKEN;
	struct ring_record record;

	for (int i = 0; i < BATCH_RECORDS && link->in.position < limit && !verdict; i++) {
		uint64_t start = link->in.position;
		int result = ring_read(&link->in, &record);

		if (result == 0)
			break;
		verdict = result < 0 ? LINK_REFUSED : link->ops->receive(link, &record);
		if (verdict == LINK_LEFT)
			link->in.position = start;
	}
	if (verdict == LINK_REFUSED)
		break_off(link);
	link->has_left_one = verdict == LINK_LEFT;
	show_next_word(link);
	/* Last: a peer that sees its records released must also see our answers to them. */
	task_cancel(&link->release);
	engine_defer_in(link->reader, &link->release);
}

void link_set_reader(struct link *link, unsigned lane)
{
	if (link->reader == lane)
		return;
	link->reader = lane;
	berth_assign(link->berth, lane);
}

void link_drain(struct link *link)
{
	uint64_t limit = link->in.position + RING_SIZE;

	while (has_records(link) && link->in.position < limit)
		receive_batch(link);
}

bool links_serve(void)
{
	bool has_more = false;

	list_for_each(node, &links) {
		struct link *link = container_of(node, struct link, in_all);

		if (has_records(link)) {
			receive_batch(link);
			has_more |= has_records(link);
		}
		if (link->is_blocked)
			engine_defer(&link->settle);
	}
	return has_more;
}

bool links_serve_in(unsigned lane)
{
	bool is_enough = true;

	list_for_each(node, &links) {
		struct link *link = container_of(node, struct link, in_all);

		if (link->reader == lane && has_records(link)) {
			receive_batch(link);
			is_enough &= !link->has_left_one;
		} else if (link->reader == LANE_ANY) {
			is_enough &= !has_records(link);
		}
		if (link->writer == lane && link->is_blocked)
			engine_defer_in(lane, &link->settle);
	}
	return is_enough;
}

/* Waking */

void links_mute(unsigned bells)
{
	list_for_each(node, &links) {
		struct shared_end *ours = container_of(node, struct link, in_all)->ours;

		if (ours && load_relaxed(&ours->muted) != bells)
			store_relaxed(&ours->muted, bells);
	}
	/* Pairs with the fences below: the peer sees our wish, or we see its records and room. */
	atomic_thread_fence(memory_order_seq_cst);
}

/* A peer that polls may be about to take the records, and that is quicker than ringing. */
NOINLINE static bool is_taken_soon(struct link *link)
{
	uint64_t end_ns;
	bool is_taken;

	if (!backoff_should_try(&link->waiting))
		return false;
	end_ns = clock_now_ns() + TAKING_NS;
	while (!(is_taken = ring_is_released(&link->out, link->out.position)) &&
	       clock_now_ns() < end_ns)
		continue;
	backoff_record(&link->waiting, is_taken);
	return is_taken;
}

static void answer_own_bell(struct task *task)
{
	engine_defer(&container_of(task, struct link, own_bell)->settle);
}

/* On a link to ourselves it is for the engine, which can reach both ends. */
NOINLINE static void ring_bell(struct link *link)
{
	if (is_self(link)) {
		engine_borrow();
		engine_defer(&link->own_bell);
		engine_give_back();
	} else {
		store_relaxed(&link->theirs->muted, BELL_FOR_ALL);
		sys(sendto, link->fd, "", 1L, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
	}
}

static void wake_peer(struct link *link)
{
	unsigned muted;

	atomic_thread_fence(memory_order_seq_cst);
	muted = load_relaxed(&link->theirs->muted);
	if (link->written & ~muted && !(muted & BELL_FOR_COMPLETION && is_taken_soon(link)))
		ring_bell(link);
}

static bool holds_both_ends(const struct link *link)
{
	return is_self(link) && (lanes_are_joined || link->reader == link->writer);
}

/* These two run once after any number of reads, or of writes, before the lock is released. */
HOT static void release(struct task *task)
{
	struct link *link = container_of(task, struct link, release);

	ring_release(&link->in);
	if (holds_both_ends(link)) {
		if (link->has_left_one)
			ring_bell(link);
		else if (link->is_blocked || has_records(link))
			engine_defer_in(link->writer, &link->settle);
		return;
	}
	atomic_thread_fence(memory_order_seq_cst);
	if (load_relaxed(&link->theirs->wants_room) &&
	    !(load_relaxed(&link->theirs->muted) & BELL_FOR_COMPLETION))
		ring_bell(link);
}

HOT static void settle(struct task *task)
{
	struct link *link = container_of(task, struct link, settle);

	resume_senders(link);
	if (link->written && !holds_both_ends(link))
		wake_peer(link);
	link->written = 0;
	if (holds_both_ends(link) && has_records(link))
		receive_batch(link);
}

/* Opening and closing */

static void attach(struct link *link, unsigned our_end, unsigned their_end)
{
	struct shared *shared = berth_memory(link->berth);

	link->ours = &shared->ends[our_end];
	link->theirs = &shared->ends[their_end];
	link->out.memory = &link->ours->out;
	link->in.memory = &link->theirs->out;
	show_next_word(link);
	link->ops->opened(link);
}

/* The loop serves all links after this, so the bytes need only be taken away. */
static void socket_ready(void *owner)
{
	struct link *link = owner;
	char bytes[64];
	int result;

	if (link->ours) {
		result = sys(recvfrom, link->fd, bytes, sizeof(bytes), 0, NULL, NULL);
		if (result <= 0 && result != -EAGAIN)
			link->ops->hung_up(link);
		return;
	}
	result = shared_accept(berth_memory(link->berth), link->fd);
	if (!result)
		attach(link, 1, 0);
	else if (result != -EAGAIN)
		link_close(link, false);
}

static struct link *new_link(int fd, const struct link_ops *ops, unsigned writer)
{
	struct link *link = aligned_alloc(alignof(struct link), sizeof(*link));
	int berth = link ? berth_take() : -ENOMEM;

	if (berth < 0) {
		sys(close, fd);
		free(link);
		return NULL;
	}
	*link = (struct link){ .fd = fd,
			       .ops = ops,
			       .berth = berth,
			       .writer = writer,
			       .reader = LANE_ANY,
			       .release.run = release,
			       .own_bell.run = answer_own_bell,
			       .settle.run = settle };
	berth_assign(berth, link->reader);
	list_init(&link->backlog);
	list_init(&link->waiters);
	list_append(&links, &link->in_all);
	if (!is_self(link) && !(link->watch = watch_open(fd, socket_ready, link))) {
		link_close(link, false);
		return NULL;
	}
	return link;
}

struct link *link_accept(int fd, const struct link_ops *ops)
{
	return new_link(fd, ops, 0);
}

struct link *link_offer(int fd, const struct link_ops *ops, unsigned writer)
{
	struct link *link = new_link(fd, ops, writer);

	if (link && shared_offer(berth_memory(link->berth), fd)) {
		link_close(link, false);
		return NULL;
	}
	if (link)
		attach(link, 0, 1);
	return link;
}

struct link *link_to_self(const struct link_ops *ops, unsigned writer)
{
	struct link *link = new_link(-1, ops, writer);

	if (link)
		attach(link, 0, 0);
	return link;
}

void link_close(struct link *link, bool in_child)
{
	for (struct list *node; (node = list_pop(&link->waiters));)
		if (!in_child)
			engine_defer(container_of(node, struct task, node));
	for (struct list *node; (node = list_pop(&link->backlog));)
		free(container_of(node, struct queued_record, node));
	set_blocked(link, false);
	task_cancel(&link->release);
	task_cancel(&link->own_bell);
	task_cancel(&link->settle);
	watch_close(link->watch);
	berth_leave(link->berth);
	list_remove(&link->in_all);
	free(link);
}

bool link_is_alive(const struct link *link)
{
	struct pollfd socket = { .fd = link->fd, .events = POLLRDHUP };

	return sys(ppoll, &socket, 1L, &(struct timespec){ 0 }, NULL, 0L) <= 0;
}
