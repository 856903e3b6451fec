/* Only the loop's thread touches libevent. Other threads leave it a list of changed watches. */
#include "runtime/loop.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/thread.h"
#include "isolation/libevent.h"

#define REST_NS (100 * NS_PER_MS)

struct loop {
	void (*serve)(struct shard *shard);
	atomic_uint due; /* a bit for each shard that is to be served */
	pthread_t thread;
	pid_t pid;
	struct event_base *base;
	int epoll_fd;
	int wakeup_fd; /* an eventfd, written when there are changes */
	struct event *wakeup_event;

	/* Guarded by loop_lock. */
	struct list changed;
	bool is_ending;
	struct loop *next_retired;
};

struct watch {
	struct list in_changed; /* guarded by loop_lock, as is the next */
	bool is_wanted;
	struct loop *loop;
	struct shard *shard;
	struct event *event; /* while libevent knows of it */
	struct timer rest;
	int fd;
	void (*ready)(void *owner); /* NULL once closed; it changes under both locks */
	void *owner;
};

/* NULL until started. It changes only under every shard's lock. */
static struct loop *current;
static struct loop *retired_loops;
static struct lock loop_lock = LOCK_INIT(LOCK_LOOP);
uid_t first_user;

bool user_is_ours(uid_t user)
{
	return user == first_user || user == geteuid();
}

ON_FORK(FORK_LOOP)
{
	lock_hold_over_fork(&loop_lock, phase);
}

/* Watches */

/* Another part of urcm may have adopted the eventfd's number since, so it has an owner too. */
static bool is_intact(const struct loop *loop)
{
	return descriptor_is_ours(loop->wakeup_fd) &&
	       sys(fcntl, loop->wakeup_fd, F_GETOWN, 0L) == loop->pid;
}

static bool is_usable(const struct loop *loop)
{
	return loop->pid == getpid() && is_intact(loop);
}

static void wake(const struct loop *loop)
{
	if (is_usable(loop))
		sys(write, loop->wakeup_fd, &(uint64_t){ 1 }, sizeof(uint64_t));
}

static void request_change(struct watch *watch, bool is_wanted, bool is_closing)
{
	struct loop *loop = watch->loop;

	lock_take(&loop_lock);
	watch->is_wanted = is_wanted;
	if (is_closing)
		watch->ready = NULL;
	if (list_is_empty(&loop->changed))
		wake(loop);
	if (!list_is_linked(&watch->in_changed))
		list_append(&loop->changed, &watch->in_changed);
	lock_release(&loop_lock);
}

void watch_pause(struct watch *watch, bool is_paused)
{
	request_change(watch, !is_paused, false);
}

static void end_rest(struct timer *timer)
{
	watch_pause(container_of(timer, struct watch, rest), false);
}

void watch_rest(struct watch *watch)
{
	timer_start(&watch->shard->timers, &watch->rest, REST_NS);
	watch_pause(watch, true);
}

struct watch *watch_open(struct shard *shard, int fd, void (*ready)(void *owner), void *owner)
{
	struct watch *watch = malloc(sizeof(*watch));

	if (!watch) {
		descriptor_close(fd);
		return NULL;
	}
	*watch = (struct watch){ .loop = current,
				 .shard = shard,
				 .rest.fire = end_rest,
				 .fd = fd,
				 .ready = ready,
				 .owner = owner };
	request_change(watch, true, false);
	return watch;
}

static void forget_event(struct watch *watch)
{
	if (watch->event)
		event_free(watch->event);
	watch->event = NULL;
}

void watch_close(struct watch *watch)
{
	if (!watch)
		return;
	timer_stop(&watch->shard->timers, &watch->rest);
	/* epoll goes on reporting a closed file for as long as another process has it open. */
	if (pthread_equal(watch->loop->thread, pthread_self()) && is_usable(watch->loop))
		forget_event(watch);
	/* A stand-in keeps the number from being reused before libevent has forgotten it. */
	if (is_intact(watch->loop) && descriptor_is_ours(watch->fd))
		sys(dup3, watch->loop->wakeup_fd, watch->fd, O_CLOEXEC);
	request_change(watch, false, true);
}

/* The loop's thread */

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
	struct watch *watch = argument;

	shard_lock(watch->shard);
	if (watch->ready && descriptor_is_ours(fd))
		watch->ready(watch->owner);
	else if (watch->ready)
		watch_pause(watch, true);
	shard_unlock(watch->shard);
}

static void on_wakeup(evutil_socket_t fd, short what, void *argument)
{
	sys_own(read, fd, &(uint64_t){ 0 }, sizeof(uint64_t));
}

/* Returns false if memory is short, and it has to be tried again. */
static bool apply_change(struct watch *watch)
{
	forget_event(watch);
	if (watch->is_wanted) {
		watch->event = event_new(watch->loop->base, watch->fd, EV_READ | EV_PERSIST,
					 on_readable, watch);
		return watch->event && !event_add(watch->event, NULL);
	}
	if (!watch->ready) {
		descriptor_close(watch->fd);
		free(watch);
	}
	return true;
}

/* Returns false if the thread is to end. */
static bool apply_changes(struct loop *loop, bool *is_complete)
{
	struct list changed;
	bool goes_on;

	lock_take(&loop_lock);
	goes_on = !loop->is_ending && descriptor_is_ours(loop->epoll_fd);
	list_init(&changed);
	if (goes_on)
		list_move_all(&changed, &loop->changed);
	for (struct list *node; (node = list_pop(&changed));)
		if (!apply_change(container_of(node, struct watch, in_changed)))
			list_append(&loop->changed, node);
	*is_complete = list_is_empty(&loop->changed);
	lock_release(&loop_lock);
	return goes_on;
}

void loop_serve_soon(const struct shard *shard)
{
	if (current && !atomic_fetch_or(&current->due, 1U << shard->index) &&
	    !pthread_equal(current->thread, pthread_self()))
		wake(current);
}

bool loop_has_due_shards(void)
{
	return current && load_relaxed(&current->due);
}

static void serve_due(struct loop *loop)
{
	unsigned due = atomic_exchange(&loop->due, 0);

	for_each_shard(shard) {
		if (!(due >> shard->index & 1))
			continue;
		shard_lock(shard);
		loop->serve(shard);
		shard_unlock(shard);
	}
}

static void *run(void *argument)
{
	struct loop *loop = argument;
	bool is_complete;

	while (apply_changes(loop, &is_complete)) {
		if (!is_complete)
			pause_briefly();
		if (event_base_loop(loop->base,
				    EVLOOP_ONCE |
					    (is_complete && !loop->due ? 0 : EVLOOP_NONBLOCK))) {
			log_warn("the event loop has failed; has the program closed descriptors "
				 "that it does not own?");
			break;
		}
		serve_due(loop);
	}
	return NULL;
}

/* Starting and ending */

static int create_events(struct loop *loop)
{
	loop->wakeup_fd = descriptor_adopt(sys(eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK));
	loop->epoll_fd = descriptor_adopt(sys(epoll_create1, EPOLL_CLOEXEC));
	if (loop->wakeup_fd < 0 || loop->epoll_fd < 0)
		return MIN(loop->wakeup_fd, loop->epoll_fd);
	sys(fcntl, loop->wakeup_fd, F_SETOWN, (long)loop->pid);
	loop->base = libevent_new_base(loop->epoll_fd);
	if (!loop->base)
		return -ENOMEM;
	loop->wakeup_event =
		event_new(loop->base, loop->wakeup_fd, EV_READ | EV_PERSIST, on_wakeup, NULL);
	return loop->wakeup_event && !event_add(loop->wakeup_event, NULL) ? 0 : -ENOMEM;
}

static void free_loop(struct loop *loop)
{
	if (loop->wakeup_event)
		event_free(loop->wakeup_event);
	if (loop->base)
		event_base_free(loop->base);
	descriptor_close(loop->epoll_fd);
	descriptor_close(loop->wakeup_fd);
	free(loop);
}

int loop_start(void (*serve)(struct shard *shard))
{
	struct loop *loop;
	int err, cancel_state;

	assert(shard_is_locked(control_shard));
	if (current)
		return 0;
	loop = malloc(sizeof(*loop));
	if (!loop)
		return -ENOMEM;
	*loop = (struct loop){ .serve = serve, .pid = getpid() };
	list_init(&loop->changed);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	err = create_events(loop);
	if (!err)
		err = thread_start_joinable(&loop->thread, run, loop);
	if (err)
		free_loop(loop);
	data_shards_lock();
	lock_take(&loop_lock);
	current = err ? NULL : loop;
	lock_release(&loop_lock);
	data_shards_unlock();
	first_user = geteuid();
	pthread_setcancelstate(cancel_state, NULL);
	return err;
}

bool loop_exists(void)
{
	return current != NULL;
}

bool loop_is_broken(void)
{
	return current && !is_intact(current);
}

static void close_descriptors(const struct loop *loop, bool in_child)
{
	list_for_each_entry(struct watch, watch, &loop->changed, in_changed)
		descriptor_close(watch->fd);
	if (!in_child) {
		/* The thread may be waiting on the rest, so they stay open. */
		wake(loop);
		return;
	}
	descriptor_close(loop->wakeup_fd);
	descriptor_close(loop->epoll_fd);
}

/*
 * The memory stays, because the thread may still be using it. In a child, freeing the base would
 * also change the epoll set that it shares with the parent.
 */
void loop_retire(bool in_child)
{
	struct loop *loop = current;

	if (!loop)
		return;
	lock_take(&loop_lock);
	loop->is_ending = true;
	if (is_intact(loop))
		close_descriptors(loop, in_child);
	if (!in_child)
		pthread_detach(loop->thread);
	loop->next_retired = retired_loops;
	retired_loops = loop;
	current = NULL;
	lock_release(&loop_lock);
}

void loop_join(void)
{
	struct loop *loop;
	bool is_running;

	lock_take(&loop_lock);
	loop = current;
	is_running = loop && is_usable(loop) && !pthread_equal(loop->thread, pthread_self());
	if (is_running) {
		loop->is_ending = true;
		wake(loop);
	}
	lock_release(&loop_lock);
	if (is_running)
		pthread_join(loop->thread, NULL);
}

int loop_resume(void)
{
	struct loop *loop = current;

	assert(shard_is_locked(control_shard));
	if (!loop || !loop->is_ending)
		return 0;
	loop->is_ending = false;
	loop->pid = getpid();
	sys(fcntl, loop->wakeup_fd, F_SETOWN, (long)loop->pid);
	return thread_start_joinable(&loop->thread, run, loop);
}
