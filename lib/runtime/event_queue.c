/* The socket holds one token of our own while there are items, and any that peers have sent. */
#include "runtime/event_queue.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "base/signals.h"

/*
 * How many events get their token at once: at the start, and again after a delayed token has kept
 * the program waiting.
 */
enum { FIRST_PROMPT_EVENTS = 32, PROMPT_EVENTS_AFTER_DELAY = 4096 };

/* The socket */

static struct list all_queues = LIST_INIT(all_queues);

static uint64_t inode_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

/* The program may have closed the descriptor, and opened a file of its own under that number. */
static bool is_intact(const struct event_queue *queue)
{
	return queue->inode && inode_of(queue->fd) == queue->inode;
}

static void use_socket(struct event_queue *queue, int fd)
{
	*queue->public_fd = queue->fd = MAX(fd, -1);
	queue->inode = inode_of(fd);
	queue->tokens = 0;
	queue->address = (struct token_address){ 0 };
}

/* The caller calls update_token() afterwards, or withdraws an item. */
static void count_token(struct event_queue *queue, const struct token *token)
{
	queue->takers++;
	if (token->key)
		queue->peer_token_came(queue, token);
	else if (queue->tokens)
		queue->tokens--;
	queue->takers--;
}

static bool read_token(struct event_queue *queue)
{
	struct token token;

	if (token_take(queue->fd, &token))
		return false;
	count_token(queue, &token);
	return true;
}

static void send_token(struct event_queue *queue)
{
	queue->tokens += !token_send(queue->fd, &queue->address);
	queue->owes_wakeup = false;
}

static void update_token(struct event_queue *queue)
{
	if (list_is_empty(&queue->items) && queue->tokens && is_intact(queue))
		while (list_is_empty(&queue->items) && queue->tokens && read_token(queue))
			continue;
	if (!list_is_empty(&queue->items) && !queue->tokens && !queue->takers &&
	    !list_is_linked(&queue->late_token.node) && is_intact(queue))
		send_token(queue);
}

/* Opening and closing */

int event_queue_open(struct lock *lock, int *public_fd, struct event_queue **new)
{
	struct event_queue *queue = malloc(sizeof(*queue));
	int fd = queue ? token_open_socket() : -ENOMEM;

	assert(shard_is_locked(control_shard));
	if (fd < 0) {
		free(queue);
		return fd;
	}
	*queue = (struct event_queue){ .lock = lock,
				       .public_fd = public_fd,
				       .prompt_events = FIRST_PROMPT_EVENTS };
	list_init(&queue->items);
	use_socket(queue, fd);
	list_append(&all_queues, &queue->in_all);
	*new = queue;
	return 0;
}

void event_queue_move_aside(struct event_queue *queue)
{
	*queue->public_fd = queue->fd = descriptor_move_up(queue->fd);
}

static void free_if_unused(struct event_queue *queue)
{
	if (queue->is_closed && !queue->waiters)
		free(queue);
}

void event_queue_close(struct event_queue *queue)
{
	assert(lock_is_held(queue->lock) && list_is_empty(&queue->items));
	if (is_intact(queue))
		sys(close, queue->fd);
	task_cancel(&queue->flush);
	task_cancel(&queue->late_token);
	list_remove(&queue->in_all);
	queue->is_closed = true;
	queue->changes++;
	free_if_unused(queue);
}

/* The old socket is closed first, so that this works with no descriptor to spare. */
static int replace_socket(int old_fd)
{
	long flags = sys(fcntl, old_fd, F_GETFL, 0L), signal = sys(fcntl, old_fd, F_GETSIG, 0L);
	int fd;

	sys(close, old_fd);
	fd = token_open_socket();
	if (fd >= 0 && fd != old_fd) {
		sys(dup3, fd, old_fd, O_CLOEXEC);
		sys(close, fd);
		fd = old_fd;
	}
	sys(fcntl, fd, F_SETFL, flags);
	sys(fcntl, fd, F_SETSIG, signal);
	return fd;
}

static void renew(struct event_queue *queue, bool in_child)
{
	if (in_child)
		queue->waiters = queue->takers = 0;
	task_cancel(&queue->late_token);
	queue->has_blocked = false;
	if (!is_intact(queue))
		use_socket(queue, descriptor_move_up(token_open_socket()));
	else if (in_child)
		use_socket(queue, replace_socket(queue->fd));
	update_token(queue);
}

void event_queues_renew(bool in_child)
{
	list_for_each_entry(struct event_queue, queue, &all_queues, in_all) {
		bool needs_lock = !lock_is_held(queue->lock);

		if (needs_lock)
			lock_take(queue->lock);
		renew(queue, in_child);
		if (needs_lock)
			lock_release(queue->lock);
	}
}

/* Items */

void event_queue_add(struct event_queue *queue, struct list *item)
{
	assert(lock_is_held(queue->lock));
	if (!list_is_linked(item))
		list_append(&queue->items, item);
	queue->changes++;
	queue->owes_wakeup |= queue->tokens && !queue->takers;
	update_token(queue);
}

/* A second token wakes whoever watches the socket. The first is taken out only after that. */
void event_queue_flush(struct event_queue *queue)
{
	assert(lock_is_held(queue->lock));
	if (queue->owes_wakeup && !list_is_empty(&queue->items) && is_intact(queue)) {
		send_token(queue);
		while (queue->tokens > 1 && read_token(queue))
			continue;
	}
	queue->owes_wakeup = false;
}

static void flush_after_batch(struct task *task)
{
	event_queue_flush(container_of(task, struct event_queue, flush));
}

/*
 * The CM's events come in batches, and one wake-up as the control lock is released serves them all.
 */
void event_queue_post(struct event_queue *queue, struct list *item)
{
	task_cancel(&queue->late_token);
	event_queue_add(queue, item);
	queue->flush.run = flush_after_batch;
	if (queue->owes_wakeup && queue->lock == &control_shard->lock)
		shard_defer(control_shard, &queue->flush);
	else
		event_queue_flush(queue);
}

static void delay_token(struct event_queue *queue)
{
	queue->was_read = false;
	shard_retry(control_shard, &queue->late_token);
}

/* A program that has stopped taking its events may be watching the descriptor. */
static void send_late_token(struct task *task)
{
	struct event_queue *queue = container_of(task, struct event_queue, late_token);

	if (list_is_empty(&queue->items))
		return;
	if (queue->was_read) {
		delay_token(queue);
		return;
	}
	queue->has_blocked = false;
	queue->prompt_events = PROMPT_EVENTS_AFTER_DELAY;
	update_token(queue);
	event_queue_flush(queue);
}

/* A waiter that is asleep needs the token. */
static bool may_delay_token(const struct event_queue *queue)
{
	return !queue->prompt_events && queue->has_blocked && control_shard->alarm &&
	       queue->waiters == queue->takers;
}

void event_queue_post_soon(struct event_queue *queue, struct list *item)
{
	assert(queue->lock == &control_shard->lock);
	if (!may_delay_token(queue)) {
		queue->prompt_events -= queue->prompt_events > 0;
		event_queue_post(queue, item);
		return;
	}
	queue->late_token.run = send_late_token;
	if (!list_is_linked(&queue->late_token.node))
		delay_token(queue);
	event_queue_add(queue, item);
}

void event_queue_move_to_back(struct event_queue *queue, struct list *item)
{
	assert(lock_is_held(queue->lock));
	list_remove(item);
	list_append(&queue->items, item);
	update_token(queue);
}

/* The program has asked for its channel's descriptor to be read, so that needs no check. */
void event_queue_take(struct event_queue *queue, struct list *item)
{
	assert(lock_is_held(queue->lock));
	list_remove(item);
	if (list_is_empty(&queue->items) && queue->tokens)
		read_token(queue);
	update_token(queue);
}

void event_queue_withdraw(struct event_queue *queue, struct list *item)
{
	assert(lock_is_held(queue->lock));
	if (!list_is_linked(item))
		return;
	list_remove(item);
	update_token(queue);
}

/* Peers' tokens */

int event_queue_admit_peers(struct event_queue *queue,
			    void (*token_came)(struct event_queue *queue,
					       const struct token *token))
{
	assert(lock_is_held(queue->lock));
	if (queue->tokens)
		return -EAGAIN;
	queue->peer_token_came = token_came;
	return is_intact(queue) ? token_admit_others(queue->fd, &queue->address) : -EBADF;
}

static void take_all_tokens(struct event_queue *queue)
{
	enum { MOST_TOKENS = 4096 };

	for (int i = 0; i < MOST_TOKENS && read_token(queue); i++)
		continue;
	update_token(queue);
}

void event_queue_take_peer_tokens(struct event_queue *queue)
{
	assert(lock_is_held(queue->lock));
	if (queue->address.name && is_intact(queue))
		take_all_tokens(queue);
}

void event_queue_shut_out_peers(struct event_queue *queue)
{
	assert(lock_is_held(queue->lock));
	if (queue->address.name && is_intact(queue) &&
	    !token_shut_out_others(queue->fd, &queue->address))
		take_all_tokens(queue);
}

/* Waiting */

static bool has_news(const struct event_queue *queue)
{
	return queue->is_closed || !list_is_empty(&queue->items);
}

/* Do the loop's work for a moment, which saves waking first the loop and then this thread. */
static int spin(struct event_queue *queue, struct shard *shard)
{
	uint64_t end_ns = spin_begin(&queue->spin, 1);
	unsigned seen = queue->changes;
	bool has_worked, is_interrupted;
	sigset_t old;

	if (!end_ns || sys(fcntl, queue->fd, F_GETFL, 0L) & O_NONBLOCK)
		return 0;
	queue->has_blocked = true;
	queue->takers++;
	lock_release(queue->lock);
	signals_hold(&old);
	shard_lock(shard);
	has_worked = polling_spin(shard, &queue->changes, seen, end_ns);
	shard_unlock(shard);
	is_interrupted = queue->changes == seen && signals_would_interrupt(&old, true);
	signals_release(&old);
	lock_take(queue->lock);
	queue->takers--;
	spin_end(&queue->spin, end_ns, has_worked);
	return is_interrupted && !has_news(queue) ? -EINTR : 0;
}

#define NO_TOKEN UINT32_MAX

struct sleeper {
	struct event_queue *queue;
	struct token token; /* its key is NO_TOKEN until one has been taken from the socket */
};

static void wake_up(struct sleeper *sleeper)
{
	lock_take(sleeper->queue->lock);
	if (sleeper->token.key != NO_TOKEN && !sleeper->queue->is_closed)
		count_token(sleeper->queue, &sleeper->token);
	sleeper->token.key = NO_TOKEN;
}

static void sleeper_cancelled(void *argument)
{
	struct event_queue *queue = ((struct sleeper *)argument)->queue;
	struct lock *lock = queue->lock;

	wake_up(argument);
	queue->waiters--;
	if (!queue->is_closed)
		update_token(queue);
	free_if_unused(queue);
	lock_release(lock);
}

/* Returns -errno, or any other number when it is time to look again. */
static int sleep_for_token(struct event_queue *queue, struct shard *shard)
{
	struct sleeper sleeper = { queue, { .key = NO_TOKEN } };
	int result, fd = is_intact(queue) ? queue->fd : -1;

	lock_release(queue->lock);
	if (shard) {
		shard_lock(shard);
		polling_expect_sleep(shard);
		shard_unlock(shard);
	}
	pthread_cleanup_push(sleeper_cancelled, &sleeper);
	result = sys_result(recv(fd, &sleeper.token, sizeof(sleeper.token), 0));
	wake_up(&sleeper);
	while (queue->is_closed && result != -EINTR) {
		lock_release(queue->lock);
		result = sys_result(pause());
		wake_up(&sleeper);
	}
	pthread_cleanup_pop(false);
	return result;
}

int event_queue_wait(struct event_queue *queue, struct list **item)
{
	int result = 0;

	assert(lock_is_held(queue->lock));
	queue->waiters++;
	/* Two or more CM events are a backlog. */
	if (queue->shard == control_shard && queue->items.next != queue->items.prev)
		polling_note_backlog(queue->shard);
	/* As in event_queue_take(), the descriptor needs no check. */
	if (list_is_empty(&queue->items) && queue->address.name)
		read_token(queue);
	if (list_is_empty(&queue->items) && queue->shard)
		result = spin(queue, queue->shard);
	while (list_is_empty(&queue->items) && result >= 0)
		result = sleep_for_token(queue, queue->shard);
	queue->waiters--;
	if (list_is_empty(&queue->items)) {
		free_if_unused(queue);
		return result;
	}
	queue->was_read = true;
	*item = queue->items.next;
	return 0;
}
