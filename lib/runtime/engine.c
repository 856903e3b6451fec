#include "runtime/engine.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/sys.h"

#define SNOOZE_NS NS_PER_MS
#define LONGEST_SNOOZING_NS (16 * NS_PER_MS)

struct timers engine_timers = { .now_ns = clock_now_ns };

static struct lock borrowing;
static atomic_bool was_borrowed;
static struct list tasks = LIST_INIT(tasks), last_tasks = LIST_INIT(last_tasks);
static struct list fork_hooks = LIST_INIT(fork_hooks);

static struct loop_wakers wakers;
static uint64_t alarm_ns; /* 0 while the loop is awake, or is about to be */
static _Atomic uint64_t grace_ns;
static _Atomic uint64_t deadline_ns = TIMER_NEVER; /* as of when the alarm was set */
static bool wants_turn;

static uint64_t first_deadline(void)
{
	uint64_t first_ns = timers_deadline(&engine_timers);

	for (unsigned i = 0; i < load_relaxed(&lane_count); i++)
		first_ns = MIN(first_ns, timers_deadline(&lanes[i].timers));
	return first_ns;
}

static bool precedes_alarm(const struct timers *timers)
{
	return timers->first && timers->first->due_ns + load_relaxed(&grace_ns) < alarm_ns;
}

COLD static void set_alarm(void)
{
	struct itimerspec setting = { 0 };
	uint64_t first_ns = first_deadline();

	store_relaxed(&deadline_ns, first_ns);
	alarm_ns = first_ns == TIMER_NEVER ? first_ns : first_ns + load_relaxed(&grace_ns);
	if (alarm_ns != TIMER_NEVER)
		setting.it_value = clock_timespec(alarm_ns);
	sys(timerfd_settime, wakers.alarm, TFD_TIMER_ABSTIME, &setting, NULL);
}

/* The engine lock */

/* With several lanes, one that waits for a busy lane 0 may be leaving its own idle. */
static bool lock_within(uint64_t patience_ns)
{
	struct lock *first = &lanes[0].lock;

	return (lock_try(first) ||
		(load_relaxed(&lane_count) > 1 ? lock_demand : lock_await)(first, patience_ns)) &&
	       lanes_join(patience_ns);
}

void engine_lock(void)
{
	lock_within(UINT64_MAX);
}

bool engine_lock_soon(void)
{
	return lock_within(NS_PER_S);
}

void engine_run_tasks(void)
{
	tasks_run(&tasks);
}

NOINLINE static void part_lanes(void)
{
	for (unsigned i = 1; i < load_relaxed(&lane_count); i++)
		if (precedes_alarm(&lanes[i].timers))
			set_alarm();
	store_relaxed(&was_borrowed, false);
	lanes_part();
}

void engine_unlock(void)
{
	tasks_run(&tasks);
	tasks_run(&last_tasks);
	if (precedes_alarm(&engine_timers) || precedes_alarm(&lanes[0].timers))
		set_alarm();
	if (load_relaxed(&lane_count) > 1)
		part_lanes();
	lock_release(&lanes[0].lock);
}

void engine_defer_last(struct task *task)
{
	task_append(&last_tasks, task);
}

void engine_defer(struct task *task)
{
	task_append(&tasks, task);
}

/* One lane */

static struct list *tasks_in(unsigned lane)
{
	return lanes_are_joined ? &tasks : &lanes[lane].tasks;
}

void engine_defer_in(unsigned lane, struct task *task)
{
	task_append(tasks_in(lane), task);
}

void engine_run_tasks_in(unsigned lane)
{
	tasks_run(tasks_in(lane));
}

/* It does not demand lane 0: threads that come here for each packet do better in long turns. */
COLD static void trade_for_engine(unsigned lane)
{
	tasks_run(&lanes[lane].tasks);
	if (lane) {
		lock_release(&lanes[lane].lock);
		lock_take(&lanes[0].lock);
	}
	lanes_join(UINT64_MAX);
}

void engine_widen(unsigned lane)
{
	if (!lanes_are_joined)
		trade_for_engine(lane);
}

unsigned engine_lock_lane(const lane_number *object)
{
	unsigned lane = atomic_load_explicit(object, memory_order_acquire);

	lock_take(&lanes[lane].lock);
	if (!lanes_are_joined && load_relaxed(object) != lane)
		trade_for_engine(lane);
	return lane;
}

void engine_unlock_lane(unsigned lane)
{
	if (!lanes_are_joined) {
		tasks_run(&lanes[lane].tasks);
		if (!load_relaxed(&was_borrowed) && !precedes_alarm(&lanes[lane].timers)) {
			lock_release(&lanes[lane].lock);
			return;
		}
		trade_for_engine(lane);
	}
	engine_unlock();
}

void engine_borrow(void)
{
	lock_take(&borrowing);
}

void engine_give_back(void)
{
	store_relaxed(&was_borrowed, true);
	lock_release(&borrowing);
}

/* The loop, and the timers */

bool engine_lock_or_snooze(void)
{
	struct itimerspec snooze = { .it_value = clock_timespec(SNOOZE_NS) };
	bool may_snooze = load_relaxed(&grace_ns) &&
			  clock_now_ns() - LONGEST_SNOOZING_NS < load_relaxed(&deadline_ns);

	if (lock_within(may_snooze ? NS_PER_US : UINT64_MAX))
		return true;
	sys(timerfd_settime, wakers.alarm, 0, &snooze, NULL);
	return false;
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
	store_relaxed(&grace_ns, new_grace_ns);
}

bool engine_has_timer_due(void)
{
	return clock_now_ns() >= load_relaxed(&deadline_ns);
}

void engine_run_timers(void)
{
	timers_expire(&engine_timers);
	for (unsigned i = 0; i < lane_count; i++)
		timers_expire(&lanes[i].timers);
	tasks_run(&tasks);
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

/* Forking */

void engine_on_fork(struct task *hook)
{
	task_append(&fork_hooks, hook);
}

void engine_on_fork_first(struct task *hook)
{
	task_append(fork_hooks.next, hook);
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

static void stop_all(struct timers *timers)
{
	while (timers->first)
		timer_stop(timers, timers->first);
}

static void in_child(void)
{
	engine_loop_woke();
	deadline_ns = TIMER_NEVER;
	grace_ns = 0;
	stop_all(&engine_timers);
	for (unsigned i = 0; i < lane_count; i++) {
		stop_all(&lanes[i].timers);
		lanes[i].lock.demands = 0; /* of threads that are not here */
	}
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
