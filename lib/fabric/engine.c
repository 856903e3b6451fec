#include "fabric/engine.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/sys.h"

struct timers engine_timers = { .now_ns = clock_now_ns };

static struct lock lock;
static struct list tasks = LIST_INIT(tasks), last_tasks = LIST_INIT(last_tasks);
static struct list fork_hooks = LIST_INIT(fork_hooks);

static struct loop_wakers wakers;
static uint64_t alarm_ns; /* 0 while the loop is awake, or is about to be */
static uint64_t grace_ns;
static _Atomic uint64_t deadline_ns = TIMER_NEVER; /* as of when the alarm was set */
static bool wants_turn;

static uint64_t alarm_wanted(void)
{
	return engine_timers.first ? timers_deadline(&engine_timers) + grace_ns : TIMER_NEVER;
}

static void set_alarm(void)
{
	struct itimerspec setting = { 0 };

	atomic_store_explicit(&deadline_ns, timers_deadline(&engine_timers), memory_order_relaxed);
	alarm_ns = alarm_wanted();
	if (alarm_ns != TIMER_NEVER)
		setting.it_value = clock_timespec(alarm_ns);
	sys(timerfd_settime, wakers.alarm, TFD_TIMER_ABSTIME, &setting, NULL);
}

void engine_lock(void)
{
	lock_take(&lock);
}

bool engine_lock_soon(void)
{
	return lock_await(&lock, NS_PER_S);
}

static void run_all(struct list *list)
{
	for (struct list *node; (node = list_pop(list));) {
		struct task *task = container_of(node, struct task, node);

		task->run(task);
	}
}

void engine_run_tasks(void)
{
	run_all(&tasks);
}

void engine_unlock(void)
{
	run_all(&tasks);
	run_all(&last_tasks);
	if (alarm_wanted() < alarm_ns)
		set_alarm();
	lock_release(&lock);
}

void engine_defer_last(struct task *task)
{
	if (!list_is_linked(&task->node))
		list_append(&last_tasks, &task->node);
}

void engine_defer(struct task *task)
{
	if (!list_is_linked(&task->node))
		list_append(&tasks, &task->node);
}

void engine_loop_woke(void)
{
	alarm_ns = 0;
	wants_turn = false;
}

bool engine_loop_sleeps(struct loop_wakers new_wakers)
{
	wakers = new_wakers;
	if (!wants_turn)
		set_alarm();
	return !wants_turn;
}

void engine_allow_grace(uint64_t new_grace_ns)
{
	grace_ns = new_grace_ns;
}

bool engine_has_timer_due(void)
{
	return clock_now_ns() >= atomic_load_explicit(&deadline_ns, memory_order_relaxed);
}

void engine_run_timers(void)
{
	timers_expire(&engine_timers);
	run_all(&tasks);
	if (alarm_ns)
		set_alarm();
}

void engine_wake_loop(void)
{
	if (alarm_ns)
		sys(write, wakers.bell, &(uint64_t){ 1 }, sizeof(uint64_t));
	alarm_ns = 0;
	wants_turn = true;
}

void engine_on_fork(struct task *hook)
{
	if (!list_is_linked(&hook->node))
		list_append(&fork_hooks, &hook->node);
}

void engine_on_fork_first(struct task *hook)
{
	if (!list_is_linked(&hook->node))
		list_append(fork_hooks.next, &hook->node);
}

/*
 * Until the child has closed its copies of our sockets, it holds our ports, and hides our death
 * from our peers. So the parent waits for this pipe to close, unless the child seems stopped.
 */
static int child_done[2];
static bool awaits_child;

static void before_fork(void)
{
	engine_lock();
	awaits_child = !list_is_empty(&fork_hooks) && sys(pipe2, child_done, O_CLOEXEC) == 0;
}

static void in_parent(void)
{
	struct timespec limit = { .tv_sec = 5 };
	int saved_errno = errno;

	if (awaits_child) {
		sys(close, child_done[1]);
		while (sys(ppoll, &(struct pollfd){ .fd = child_done[0] }, 1L, &limit, NULL, 0L) ==
		       -EINTR)
			continue;
		sys(close, child_done[0]);
	}
	engine_unlock();
	errno = saved_errno;
}

static void in_child(void)
{
	engine_loop_woke();
	deadline_ns = TIMER_NEVER;
	grace_ns = 0;
	while (engine_timers.first)
		timer_stop(&engine_timers, engine_timers.first);
	list_for_each(node, &fork_hooks) {
		struct task *hook = container_of(node, struct task, node);

		hook->run(hook);
	}
	if (awaits_child) {
		sys(close, child_done[0]);
		sys(close, child_done[1]);
	}
	engine_unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
}
