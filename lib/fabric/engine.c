#include "fabric/engine.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/sys.h"

struct timers engine_timers = { .now_ns = clock_now_ns };

static struct lock lock;
static struct list tasks = LIST_INIT(tasks), last_tasks = LIST_INIT(last_tasks);
static struct list fork_hooks = LIST_INIT(fork_hooks);

static int loop_bell = -1;
static uint64_t alarm_ns; /* 0 while the loop is awake, or is about to be */
static bool wants_turn;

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
	if (timers_deadline(&engine_timers) < alarm_ns)
		engine_wake_loop();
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

uint64_t engine_loop_sleeps(int bell)
{
	loop_bell = bell;
	alarm_ns = wants_turn ? 0 : timers_deadline(&engine_timers);
	return alarm_ns;
}

void engine_wake_loop(void)
{
	if (alarm_ns)
		sys(write, loop_bell, &(uint64_t){ 1 }, sizeof(uint64_t));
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
