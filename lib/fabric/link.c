#include "fabric/link.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/sys.h"

#define TAKING_NS NS_PER_US

enum {
	MAX_LINKS = 8192,
	MAX_BACKLOG = 1 << 16,
	CONTROL_ROOM = 64 << 10,
	/* A batch is what one acknowledgement, and one release of the ring, covers at most. */
	BATCH_RECORDS = 64,
	BATCH_BYTES = 32 << 10,
};

/* A link's place in memory, which outlives it for the sake of links_may_have_work(). */
struct berth {
	const _Atomic uint32_t *_Atomic next_word; /* NULL while there is nothing to look at */
	struct shared *shared;
	bool is_taken;
};

struct queued_record {
	struct list node;
	unsigned kind;
	uint32_t size;
	uint8_t bytes[];
};

struct list links = LIST_INIT(links);

static struct berth berths[MAX_LINKS];
static _Atomic unsigned berth_count, blocked_count;

static bool is_self(const struct link *link)
{
	return link->fd < 0;
}

static void show_next_word(const struct link *link)
{
	atomic_store_explicit(&berths[link->berth].next_word,
			      link->is_broken ? NULL : ring_next_word(&link->in),
			      memory_order_release);
}

bool links_may_have_work(void)
{
	unsigned count = atomic_load_explicit(&berth_count, memory_order_relaxed);

	for (unsigned i = 0; i < count; i++) {
		const _Atomic uint32_t *word =
			atomic_load_explicit(&berths[i].next_word, memory_order_acquire);

		if (word && atomic_load_explicit(word, memory_order_relaxed))
			return true;
	}
	return atomic_load_explicit(&blocked_count, memory_order_relaxed);
}

/* Sending */

uint8_t *link_reserve(struct link *link, uint32_t size, uint32_t body, unsigned flags,
		      struct task *waiter)
{
	if (!link->backlog_count &&
	    ring_has_room(&link->out, size, flags & LINK_CONTROL ? 0 : CONTROL_ROOM))
		return ring_reserve(&link->out, size, body);
	if (waiter && !list_is_linked(&waiter->node))
		list_append(&link->waiters, &waiter->node);
	engine_defer(&link->settle);
	return NULL;
}

void link_commit(struct link *link, unsigned kind, uint32_t size, unsigned flags)
{
	ring_commit(&link->out, kind, size);
	link->written |= flags & BELL_FOR_ALL;
	engine_defer(&link->settle);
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
	atomic_fetch_add_explicit(&blocked_count, is_blocked ? 1 : -1, memory_order_relaxed);
}

static void resume_senders(struct link *link)
{
	if (!link->is_blocked && !link->backlog_count && list_is_empty(&link->waiters))
		return;
	atomic_store_explicit(&link->ours->wants_room, 1, memory_order_relaxed);
	/* Pairs with the other end's fence in wake_peer(): it sees our wish, or we see its room. */
	atomic_thread_fence(memory_order_seq_cst);
	use_room(link);
	set_blocked(link, link->backlog_count || !list_is_empty(&link->waiters));
	atomic_store_explicit(&link->ours->wants_room, link->is_blocked, memory_order_relaxed);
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
	return link->ours && !link->is_broken &&
	       atomic_load_explicit(ring_next_word(&link->in), memory_order_relaxed);
}

static void receive_batch(struct link *link)
{
	uint64_t limit = link->in.position + BATCH_BYTES;
	struct ring_record record;

	for (int i = 0; i < BATCH_RECORDS && link->in.position < limit && !link->is_broken; i++) {
		int result = ring_read(&link->in, &record);

		if (result == 0)
			break;
		if (result < 0 || !link->ops->receive(link, &record))
			break_off(link);
	}
	show_next_word(link);
	/* Settle last: a peer that sees its records released must also see our answers to them. */
	link->has_read = true;
	task_cancel(&link->settle);
	engine_defer(&link->settle);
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
		} else if (link->is_blocked) {
			engine_defer(&link->settle);
		}
	}
	return has_more;
}

/* Waking */

void links_mute(unsigned bells)
{
	list_for_each(node, &links) {
		struct shared_end *ours = container_of(node, struct link, in_all)->ours;

		if (ours && atomic_load_explicit(&ours->muted, memory_order_relaxed) != bells)
			atomic_store_explicit(&ours->muted, bells, memory_order_relaxed);
	}
	/* Pairs with the fence in wake_peer(): the peer sees our wish, or we see its records. */
	atomic_thread_fence(memory_order_seq_cst);
}

/* A peer that polls may be about to take the records, and that is quicker than ringing. */
static bool is_taken_soon(struct link *link)
{
	uint64_t end_ns;
	bool is_taken;

	if (!habit_dares(&link->waiting))
		return false;
	end_ns = clock_now_ns() + TAKING_NS;
	while (!(is_taken = ring_is_released(&link->out, link->out.position)) &&
	       clock_now_ns() < end_ns)
		continue;
	habit_learn(&link->waiting, is_taken);
	return is_taken;
}

static void wake_peer(struct link *link)
{
	struct shared_end *theirs = link->theirs;
	unsigned news = link->written, muted;

	atomic_thread_fence(memory_order_seq_cst);
	muted = atomic_load_explicit(&theirs->muted, memory_order_relaxed);
	if (link->has_read && atomic_load_explicit(&theirs->wants_room, memory_order_relaxed))
		news |= BELL_FOR_COMPLETION;
	if (!(news & ~muted) || (muted & BELL_FOR_COMPLETION && is_taken_soon(link)))
		return;
	atomic_store_explicit(&theirs->muted, BELL_FOR_ALL, memory_order_relaxed);
	sys(sendto, link->fd, "", 1L, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
}

/* Runs once after any number of reads and writes, before the engine lock is released. */
HOT static void settle(struct task *task)
{
	struct link *link = container_of(task, struct link, settle);

	if (link->has_read)
		ring_release(&link->in);
	resume_senders(link);
	if (!is_self(link) && (link->has_read || link->written))
		wake_peer(link);
	link->has_read = false;
	link->written = 0;
	if (is_self(link) && has_records(link))
		receive_batch(link);
}

/* Opening and closing */

static void attach(struct link *link, unsigned our_end, unsigned their_end)
{
	struct shared *shared = berths[link->berth].shared;

	link->ours = &shared->ends[our_end];
	link->theirs = &shared->ends[their_end];
	link->out.memory = &link->ours->out;
	link->in.memory = &link->theirs->out;
	if (!is_self(link))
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
	result = shared_accept(berths[link->berth].shared, link->fd);
	if (!result)
		attach(link, 1, 0);
	else if (result != -EAGAIN)
		link_close(link, false);
}

static int take_berth(void)
{
	unsigned i = 0;

	while (i < MAX_LINKS && berths[i].is_taken)
		i++;
	if (i == MAX_LINKS || (!berths[i].shared && !(berths[i].shared = shared_reserve())))
		return -ENOMEM;
	berths[i].is_taken = true;
	if (i == berth_count)
		berth_count++;
	return (int)i;
}

static struct link *new_link(int fd, const struct link_ops *ops)
{
	struct link *link = malloc(sizeof(*link));
	int berth = link ? take_berth() : -ENOMEM;

	if (berth < 0) {
		sys(close, fd);
		free(link);
		return NULL;
	}
	*link = (struct link){ .fd = fd, .ops = ops, .berth = berth, .settle.run = settle };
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
	return new_link(fd, ops);
}

struct link *link_offer(int fd, const struct link_ops *ops)
{
	struct link *link = new_link(fd, ops);

	if (link && shared_offer(berths[link->berth].shared, fd)) {
		link_close(link, false);
		return NULL;
	}
	if (link)
		attach(link, 0, 1);
	return link;
}

struct link *link_to_self(const struct link_ops *ops)
{
	struct link *link = new_link(-1, ops);

	if (link)
		attach(link, 0, 0);
	return link;
}

void link_close(struct link *link, bool in_child)
{
	struct berth *berth = &berths[link->berth];

	for (struct list *node; (node = list_pop(&link->waiters));)
		if (!in_child)
			engine_defer(container_of(node, struct task, node));
	for (struct list *node; (node = list_pop(&link->backlog));)
		free(container_of(node, struct queued_record, node));
	set_blocked(link, false);
	task_cancel(&link->settle);
	watch_close(link->watch);
	atomic_store_explicit(&berth->next_word, NULL, memory_order_relaxed);
	shared_clear(berth->shared);
	berth->is_taken = false;
	list_remove(&link->in_all);
	free(link);
}

bool link_is_alive(const struct link *link)
{
	struct pollfd socket = { .fd = link->fd, .events = POLLRDHUP };

	return sys(ppoll, &socket, 1L, &(struct timespec){ 0 }, NULL, 0L) <= 0;
}
