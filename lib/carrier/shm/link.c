#include "carrier/shm/link.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"
#include "base/fd_passing.h"
#include "base/log.h"
#include "runtime/polling.h"

#define REVIEW_NS (10 * NS_PER_MS)
/* Longer than a busy host keeps a process waiting for a core. */
#define STALL_NS (250 * NS_PER_MS)

enum {
	MAX_LINKS = 8192,
	MAX_BACKLOG = 1 << 16,
	CONTROL_ROOM = 64 << 10,
	/* This many links stay active even when idle: polling them costs less than a wake-up. */
	ALWAYS_ACTIVE = 8,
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

static struct shard *shard_of(const struct link *link)
{
	return link->links->shard;
}

/* Active links */

/* The caller looks at the ring afterwards, or has had the mask at 0 until now. */
static NOINLINE void activate(struct link *link)
{
	struct links *links = link->links;

	list_append(&links->active, &link->in_active);
	doorbell_set_mask(&link->ours->doorbell, links->shard->polling.mask | DOORBELL_ACTIVE,
			  &link->in);
	if (++links->active_count > ALWAYS_ACTIVE && !timer_is_running(&links->review))
		timer_start(&links->shard->timers, &links->review, REVIEW_NS);
}

static void defer_flush(struct link *link)
{
	if (!list_is_linked(&link->in_active))
		activate(link);
	shard_defer(shard_of(link), &link->flush);
}

static void deactivate(struct link *link)
{
	link->links->active_count -= list_is_linked(&link->in_active);
	list_remove(&link->in_active);
}

static void review_active(struct timer *timer)
{
	struct links *links = container_of(timer, struct links, review);

	list_for_each(node, &links->active) {
		struct link *link = container_of(node, struct link, in_active);
		uint64_t position = link->in.position + link->out.position;

		if (position == link->reviewed_position && links->active_count > ALWAYS_ACTIVE &&
		    !link->is_blocked && !link->unrung &&
		    !doorbell_set_mask(&link->ours->doorbell, 0, &link->in))
			deactivate(link);
		link->reviewed_position = position;
	}
	if (links->active_count > ALWAYS_ACTIVE)
		timer_start(&links->shard->timers, timer, REVIEW_NS);
}

bool links_set_mask(struct links *links, unsigned mask)
{
	bool has_work = false;

	list_for_each(node, &links->active) {
		struct link *link = container_of(node, struct link, in_active);

		if (!link_is_to_self(link))
			has_work |= doorbell_set_mask(&link->ours->doorbell, mask | DOORBELL_ACTIVE,
						      &link->in) ||
				    link->is_blocked;
	}
	return has_work;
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

uint8_t *link_reserve(struct link *link, uint32_t size, uint32_t body, unsigned flags,
		      struct task *waiter)
{
	assert(shard_is_locked(shard_of(link)));
	if (!link->backlog_count &&
	    ring_has_room(&link->out, size, flags & LINK_CONTROL ? 0 : CONTROL_ROOM))
		return ring_reserve(&link->out, size, body);
	if (waiter)
		add_waiter(link, waiter);
	link->is_blocked = true;
	defer_flush(link);
	return NULL;
}

void link_commit(struct link *link, unsigned kind, uint32_t size, unsigned flags)
{
	ring_commit(&link->out, kind, size);
	link->written |= flags & TRAFFIC_ALL;
	defer_flush(link);
}

void link_commit_for_program(struct link *link, unsigned kind, uint32_t size,
			     const struct board_packet *packet)
{
	link_commit(link, kind, size, 0);
	if (!wake_program(link, packet))
		link->written |= TRAFFIC_COMPLETION;
}

static void write_whole(struct link *link, unsigned kind, const void *bytes, uint32_t size)
{
	memcpy(ring_reserve(&link->out, size, 0), bytes, size);
	link_commit(link, kind, size, TRAFFIC_CM);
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

/* Returns false if some of it has to wait for more room. */
static bool send_backlog(struct link *link)
{
	list_for_each(node, &link->backlog) {
		struct queued_record *record = container_of(node, struct queued_record, node);

		if (!doorbell_ask_for_room(&link->ours->doorbell, &link->out, record->size, 0))
			return false;
		write_whole(link, record->kind, record->bytes, record->size);
		list_remove(node);
		link->backlog_count--;
		free(record);
	}
	return true;
}

/* A waiter that fills the ring again goes to the back, so all get their turn. */
static NOINLINE void resume_senders(struct link *link)
{
	if (!send_backlog(link))
		return;
	while (!list_is_empty(&link->waiters)) {
		struct task *waiter = container_of(link->waiters.next, struct task, node);

		if (!doorbell_ask_for_room(&link->ours->doorbell, &link->out, RING_MAX_RECORD,
					   RING_MAX_RECORD + CONTROL_ROOM))
			return;
		task_cancel(waiter);
		waiter->run(waiter);
	}
	link->is_blocked = false;
	store_relaxed(&link->ours->doorbell.wants_room, 0);
}

static void defer_waiters(struct link *link)
{
	list_move_all(&shard_of(link)->tasks, &link->waiters);
}

static void check_for_stall(struct timer *timer)
{
	struct link *link = container_of(timer, struct link, stall);

	link->is_stalled = !ring_is_released(&link->out, link->stall_position + 1);
	defer_waiters(link);
}

bool link_is_stalled(struct link *link)
{
	link->is_stalled &= link->out.released == link->stall_position;
	if (!link->is_stalled && !timer_is_running(&link->stall)) {
		link->stall_position = link->out.released;
		timer_start(&shard_of(link)->timers, &link->stall, STALL_NS);
	}
	return link->is_stalled;
}

/* Receiving */

/* Both ends will now see a hang-up, and treat each other as dead. */
COLD static void break_off(struct link *link)
{
	log_warn("the process in slot %u broke the rules of its link; dropping it", link->home);
	link->is_broken = true;
	sys_own(shutdown, link->fd, SHUT_RDWR);
}

static bool can_receive(const struct link *link)
{
	return ring_has_records(&link->in) && !link->is_broken && !link->is_receiving;
}

static NOINLINE void receive_batch(struct link *link)
{
	uint64_t limit = link->in.position + BATCH_BYTES;
	struct ring_record record;
	int result = 1;

	assert(shard_is_locked(shard_of(link)));
	link->is_receiving = true;
	for (int i = 0; i < BATCH_RECORDS && link->in.position < limit && result > 0; i++) {
		result = ring_read(&link->in, &record);
		if (result > 0 && !link->links->ops->receive(link, &record))
			result = -EPROTO;
	}
	link->is_receiving = false;
	if (result < 0)
		break_off(link);
	/* The flush goes last: a peer that sees its records released must also see our answers. */
	link->has_read = true;
	task_cancel(&link->flush);
	defer_flush(link);
}

void link_drain(struct link *link)
{
	uint64_t limit = link->in.position + RING_SIZE;

	while (can_receive(link) && link->in.position < limit)
		receive_batch(link);
}

bool links_receive(struct links *links)
{
	bool has_more = false;

	list_for_each(node, &links->active) {
		struct link *link = container_of(node, struct link, in_active);

		if (can_receive(link)) {
			receive_batch(link);
			has_more |= can_receive(link);
		} else if (link->is_blocked) {
			defer_flush(link);
		}
	}
	return has_more;
}

/* Flushing */

/* Runs once after any number of reads and writes, before the lock is released. */
HOT static void flush(struct task *task)
{
	struct link *link = container_of(task, struct link, flush);

	if (link->has_read)
		ring_release(&link->in);
	if (link->is_blocked) {
		resume_senders(link);
		task_cancel(task);
	}
	if (!link_is_to_self(link) &&
	    doorbell_is_due(&link->theirs->doorbell, link->written, link->has_read))
		wake_loop(link);
	link->written = 0;
	link->has_read = false;
	if (link_is_to_self(link) && can_receive(link))
		receive_batch(link);
}

/* Opening and closing */

static void attach(struct link *link, unsigned our_end, unsigned their_end)
{
	link->ours = &link->shared->ends[our_end];
	link->theirs = &link->shared->ends[their_end];
	link->out.memory = &link->ours->out;
	link->in.memory = &link->theirs->out;
	link->links->ops->opened(link);
	wake_show_board(link);
}

static void await_greeting(struct link *link)
{
	int err = descriptor_is_ours(link->fd) ? shared_accept(&link->shared, link->fd) : -EBADF;

	if (!err) {
		attach(link, 1, 0);
		link_drain(link);
		return;
	}
	if (err == -EPROTONOSUPPORT)
		log_warn("refusing a process that runs another release of urcm: the two must have "
			 "the same link format");
	else if (err != -EAGAIN && err != -EPROTO && err != -ECONNRESET)
		log_warn("cannot accept a link from another process: %s", error_text(err));
	if (err != -EAGAIN)
		link_close(link);
}

static void answer_doorbell(struct link *link)
{
	char bytes[64];
	int board_fd, result = fd_receive_any(link->fd, bytes, sizeof(bytes), &board_fd);

	if (board_fd >= 0)
		wake_accept_board(link, board_fd);
	if (result > 0) {
		deactivate(link);
		activate(link);
		board_review_unsent(&link->links->board);
	} else if (result != -EAGAIN) {
		link->links->ops->hung_up(link);
	}
}

static void socket_ready(void *owner)
{
	struct link *link = owner;
	struct shard *shard = shard_of(link);

	(link->ours ? answer_doorbell : await_greeting)(link);
	polling_serve(shard);
}

static int new_link(struct links *links, int fd, struct link **new)
{
	struct link *link = links->count < MAX_LINKS ? malloc(sizeof(*link)) : NULL;

	if (!link) {
		descriptor_close(fd);
		return links->count < MAX_LINKS ? -ENOMEM : -EMLINK;
	}
	*link = (struct link){ .links = links,
			       .flush.run = flush,
			       .round_end.run = end_round,
			       .stall.fire = check_for_stall,
			       .fd = fd };
	list_init(&link->backlog);
	list_init(&link->waiters);
	list_init(&link->twins);
	list_append(&links->all, &link->in_all);
	links->count++;
	if (fd >= 0 && !(link->watch = watch_open(links->shard, fd, socket_ready, link))) {
		link_close(link);
		return -ENOMEM;
	}
	*new = link;
	return 0;
}

void link_accept(struct links *links, int fd)
{
	struct link *link;
	int err = new_link(links, fd, &link);

	if (err)
		log_warn("cannot accept a link from another process: %s", error_text(err));
	else
		await_greeting(link);
}

int link_offer(struct links *links, int fd, struct link **new)
{
	struct link *link;
	int err = new_link(links, fd, &link);

	if (err)
		return err;
	err = fd < 0 ? shared_make_private(&link->shared) : shared_offer(&link->shared, fd);
	if (err) {
		link_close(link);
		return err;
	}
	attach(link, 0, fd < 0 ? 0 : 1);
	*new = link;
	return 0;
}

int link_to_self(struct links *links)
{
	return link_offer(links, -1, &(struct link *){ NULL });
}

void link_close(struct link *link)
{
	defer_waiters(link);
	for (struct list *node; (node = list_pop(&link->backlog));)
		free(container_of(node, struct queued_record, node));
	task_cancel(&link->round_end);
	task_cancel(&link->flush);
	timer_stop(&shard_of(link)->timers, &link->stall);
	watch_close(link->watch);
	shared_unmap(link->shared);
	wake_forget_board(link);
	deactivate(link);
	list_remove(&link->twins);
	list_remove(&link->in_all);
	link->links->count--;
	free(link);
}

bool link_is_alive(const struct link *link)
{
	struct pollfd socket = { .fd = link->fd, .events = POLLRDHUP };

	return sys(ppoll, &socket, 1L, &(struct timespec){ 0 }, NULL, 0L) <= 0;
}

void links_init(struct links *links, struct shard *shard, const struct link_ops *ops)
{
	/* A compound literal would put the whole board on the caller's stack first. */
	memset(links, 0, sizeof(*links));
	links->shard = shard;
	links->ops = ops;
	links->review.fire = review_active;
	list_init(&links->all);
	list_init(&links->active);
	wake_init(links);
}

void links_close(struct links *links)
{
	list_for_each(node, &links->all) {
		struct link *link = container_of(node, struct link, in_all);

		while (list_pop(&link->waiters))
			continue;
		link_close(link);
	}
	wake_close(links);
}
