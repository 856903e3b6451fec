/* Only the loop thread touches libevent. Other threads leave it a list of changed watches. */
#include "runtime/loop.h"

#include <event2/event.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/thread.h"

#define REST_NS (100 * NS_PER_MS)

struct loop {
	struct event_base *base;
	struct loop_wakers wakers;
	struct event *bell_event, *alarm_event;
	bool (*serve)(void);
	struct list changed;
	bool needs_turn;     /* for more than its timers */
	struct loop *parent; /* a forked child can neither use nor free its parent's */
};

struct watch {
	struct loop *loop;
	struct list in_changed;
	struct event *event; /* while libevent knows of it */
	struct timer rest;
	bool is_paused;
	int fd;
	void (*ready)(void *owner); /* NULL once closed */
	void *owner;
};

static struct loop *running, *abandoned;

static void note_change(struct watch *watch)
{
	if (!list_is_linked(&watch->in_changed))
		list_append(&watch->loop->changed, &watch->in_changed);
	engine_wake_loop();
}

static void rest_over(struct timer *timer)
{
	note_change(container_of(timer, struct watch, rest));
}

struct watch *watch_open(int fd, void (*ready)(void *owner), void *owner)
{
	struct watch *watch = malloc(sizeof(*watch));

	if (!watch) {
		sys(close, fd);
		return NULL;
	}
	*watch = (struct watch){
		.loop = running, .rest.fire = rest_over, .fd = fd, .ready = ready, .owner = owner
	};
	note_change(watch);
	return watch;
}

void watch_rest(struct watch *watch)
{
	timer_start(&engine_timers, &watch->rest, REST_NS);
	note_change(watch);
}

void watch_pause(struct watch *watch, bool is_paused)
{
	watch->is_paused = is_paused;
	note_change(watch);
}

static void free_watch(struct watch *watch)
{
	list_remove(&watch->in_changed);
	sys(close, watch->fd);
	free(watch);
}

void watch_close(struct watch *watch)
{
	if (!watch)
		return;
	timer_stop(&engine_timers, &watch->rest);
	if (!watch->event || watch->loop != running) {
		free_watch(watch);
		return;
	}
	/* A stand-in keeps the number from being reused before libevent has forgotten it. */
	sys(dup3, watch->loop->wakers.bell, watch->fd, O_CLOEXEC);
	watch->ready = NULL;
	note_change(watch);
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
	struct watch *watch = argument;

	watch->loop->needs_turn = true;
	engine_lock();
	engine_loop_woke();
	if (watch->ready)
		watch->ready(watch->owner);
	engine_unlock();
}

static void forget_event(struct watch *watch)
{
	if (watch->event)
		event_free(watch->event);
	watch->event = NULL;
}

static void apply_change(struct watch *watch)
{
	forget_event(watch);
	if (!watch->ready) {
		free_watch(watch);
	} else if (!watch->is_paused && !timer_is_running(&watch->rest)) {
		watch->event = event_new(watch->loop->base, watch->fd, EV_READ | EV_PERSIST,
					 on_readable, watch);
		if (!watch->event || event_add(watch->event, NULL)) {
			forget_event(watch);
			timer_start(&engine_timers, &watch->rest, REST_NS);
		}
	}
}

/* The bell asks for a turn, and the alarm only for the timers. */
static void on_wake(evutil_socket_t fd, short what, void *argument)
{
	struct loop *loop = argument;

	loop->needs_turn |= fd == loop->wakers.bell;
	sys(read, fd, &(uint64_t){ 0 }, sizeof(uint64_t));
}

/* Returns whether it may sleep. */
static bool take_turn(struct loop *loop)
{
	if (loop->needs_turn)
		engine_lock();
	else if (!engine_lock_or_snooze())
		return true;
	engine_loop_woke();
	if (loop->serve())
		engine_wake_loop();
	engine_run_tasks();
	engine_run_timers();
	for (struct list *node; (node = list_pop(&loop->changed));)
		apply_change(container_of(node, struct watch, in_changed));
	loop->needs_turn = !engine_loop_sleeps(loop->wakers);
	engine_unlock();
	return !loop->needs_turn;
}

static void *run(void *argument)
{
	struct loop *loop = argument;

	while (event_base_loop(loop->base, EVLOOP_ONCE | (take_turn(loop) ? 0 : EVLOOP_NONBLOCK)) ==
	       0)
		continue;
	log_warn("the event loop has failed; has the program closed descriptors that it does not "
		 "own?");
	return NULL;
}

/* The program may use libevent too, so we change none of its global settings. */
static struct event_base *new_base(void)
{
	struct event_config *config = event_config_new();
	struct event_base *base;

	if (!config)
		return NULL;
	event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
	base = event_base_new_with_config(config);
	event_config_free(config);
	return base;
}

/* libevent ends the process if a new base cannot have its descriptors, so see first that it can. */
static int check_spare_descriptors(int fd)
{
	int spares[3], count, last = 0;

	for (count = 0; count < (int)ARRAY_SIZE(spares) && last >= 0; count++)
		last = spares[count] = sys(fcntl, fd, F_DUPFD_CLOEXEC, 0L);
	while (count--)
		sys(close, spares[count]);
	return MIN(last, 0);
}

static bool add_waker(struct loop *loop, int fd, struct event **event)
{
	*event = event_new(loop->base, fd, EV_READ | EV_PERSIST, on_wake, loop);
	return *event && !event_add(*event, NULL);
}

/* The alarm is not a timer of libevent's, because other threads set it. */
static int create_events(struct loop *loop)
{
	struct loop_wakers *wakers = &loop->wakers;
	int err;

	wakers->bell = sys(eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK);
	wakers->alarm = sys(timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	err = MIN(wakers->bell, wakers->alarm);
	if (err >= 0)
		err = check_spare_descriptors(wakers->bell);
	if (err)
		return err;
	loop->base = new_base();
	return loop->base && add_waker(loop, wakers->bell, &loop->bell_event) &&
			       add_waker(loop, wakers->alarm, &loop->alarm_event)
		       ? 0
		       : -ENOMEM;
}

static void close_wakers(const struct loop *loop)
{
	sys(close, loop->wakers.bell);
	sys(close, loop->wakers.alarm);
}

static void free_loop(struct loop *loop)
{
	if (loop->bell_event)
		event_free(loop->bell_event);
	if (loop->alarm_event)
		event_free(loop->alarm_event);
	if (loop->base)
		event_base_free(loop->base);
	close_wakers(loop);
	free(loop);
}

/* The child shares the parent's epoll set, so freeing the base would unregister the parent. */
static void abandon_in_child(struct task *hook)
{
	if (!running)
		return;
	list_for_each(node, &running->changed) {
		struct watch *watch = container_of(node, struct watch, in_changed);

		if (!watch->ready)
			free_watch(watch);
	}
	close_wakers(running);
	running->parent = abandoned;
	abandoned = running;
	running = NULL;
}

int loop_start(bool (*serve)(void))
{
	static struct task fork_hook = { .run = abandon_in_child };
	struct loop *loop;
	int err, cancel_state;

	if (running)
		return 0;
	loop = calloc(1, sizeof(*loop));
	if (!loop)
		return -ENOMEM;
	loop->serve = serve;
	loop->needs_turn = true;
	list_init(&loop->changed);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	err = create_events(loop);
	if (!err)
		err = thread_start(run, loop);
	if (err) {
		free_loop(loop);
	} else {
		running = loop;
		engine_on_fork(&fork_hook);
	}
	pthread_setcancelstate(cancel_state, NULL);
	return err;
}
