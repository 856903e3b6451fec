/*
 * The engine: the lock for all of the software device and its CM, the timers, and deferred work.
 * Whichever thread holds the lock does the work. The lock is never held while waiting without a
 * bound, and no cancellation point is reached under it. The data path may do with one lane of it.
 */
#pragma once

#include "runtime/lane.h"

extern struct timers engine_timers;

void engine_lock(void);

/* For exit(), which a signal handler may call while its thread holds the lock. */
bool engine_lock_soon(void);

/* First runs the deferred tasks, and brings the loop's alarm forward if a timer needs that. */
void engine_unlock(void);

/* Runs @call, an expression that gives 0 or -errno, under the engine lock. */
#define LOCKED(call) (engine_lock(), engine_unlock_with(call))

static inline int engine_unlock_with(int result)
{
	engine_unlock();
	return result;
}

/* Run @task before the lock is released, after those already deferred; once, if it is already. */
void engine_defer(struct task *task);

/* The same, but not in engine_run_tasks(), to save a system call. It may defer no other. */
void engine_defer_last(struct task *task);

void engine_run_tasks(void);

/*
 * Take the lane that an object is in, and return it. The caller may find that it has the engine
 * lock, as it always does after engine_widen(), which may let go of the lane for a moment. The
 * other calls serve for both.
 */
unsigned engine_lock_lane(const lane_number *object);
void engine_widen(unsigned lane);
void engine_unlock_lane(unsigned lane);
void engine_defer_in(unsigned lane, struct task *task);
void engine_run_tasks_in(unsigned lane);

/*
 * For what is rare. Between these two, the holder of a lane may change what no lane reads, and
 * defer tasks to the engine. Those run before its engine_unlock_lane() returns.
 */
void engine_borrow(void);
void engine_give_back(void);

/* Have the loop take a turn soon, or another if it is taking one. */
void engine_wake_loop(void);

/* An eventfd and a timerfd. */
struct loop_wakers {
	int bell, alarm;
};

/* The loop's side. It sleeps until one of @wakers is readable, or not at all if that says false. */
void engine_loop_woke(void);
bool engine_loop_sleeps(struct loop_wakers wakers);

/*
 * For the loop, when only its alarm has woken it. A poller that is busy will run the timers, and
 * each try for the lock may cost it its core. So this may set the alarm anew, and return false.
 */
bool engine_lock_or_snooze(void);

/* Any thread may. The loop's alarm rings @grace_ns late, so that one that polls can come first. */
void engine_run_timers(void);
void engine_allow_grace(uint64_t grace_ns);
/* Takes no lock, and may err either way for a moment. */
bool engine_has_timer_due(void);

/*
 * Run @hook, under the lock, in the child of each fork. Hooks run in the order that they were
 * added, and the parent waits for them. Adding one again does nothing. All timers stop.
 */
void engine_on_fork(struct task *hook);

/* The same, ahead of the others: for what they must find already cut off from the parent. */
void engine_on_fork_first(struct task *hook);
