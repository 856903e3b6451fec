#include "base/lock.h"

#include <linux/futex.h>

#include "base/checkers.h"
#include "base/clock.h"
#include "base/fence.h"
#include "base/log.h"
#include "base/spin.h"
#include "base/sys.h"

/* After this long, the holder is more likely waiting for our core than running on another. */
#define HANDOVER_NS NS_PER_US
#define LONGEST_SLEEP_NS (10 * NS_PER_MS)

_Thread_local struct lock_state lock_state;

static void futex(struct lock *lock, int operation, const struct timespec *timeout)
{
	int saved_errno = errno;

	sys(futex, &lock->has_sleeper, operation, 1, timeout);
	errno = saved_errno;
}

NOINLINE bool lock_try_again(struct lock *lock)
{
	if (lock_word(lock) == WORD_UNUSED)
		lock_replace_word(lock, WORD_UNUSED,
				  checkers_are_present() ? WORD_MUTEX : WORD_FREE);
	if (lock_word(lock) == WORD_MUTEX)
		return !pthread_mutex_trylock(&lock->mutex);
	return lock_word(lock) == WORD_FREE && lock_replace_word(lock, WORD_FREE, WORD_TAKEN);
}

void lock_bias(struct lock *lock)
{
	const struct lock_state *favourite = lock->favourite;

	assert(lock_is_held(lock));
	if (!fence_is_quick || lock_word(lock) != WORD_TAKEN || lock->waiters ||
	    (favourite && favourite != &lock_state))
		return;
	lock->favourite = &lock_state;
	lock->is_favourite_inside = true;
	lock_replace_word(lock, WORD_TAKEN, WORD_BIASED);
}

/*
 * Returns true if this has taken the lock. The caller counts as a waiter, so no new bias can begin
 * between its look at the favourite and its change of the word.
 */
static bool revoke_bias(struct lock *lock)
{
	if (lock_word(lock) == WORD_BIASED && lock_replace_word(lock, WORD_BIASED, WORD_REVOKING)) {
		fence_threads();
		lock_replace_word(lock, WORD_REVOKING, WORD_REVOKED);
	}
	return __atomic_load_n(&lock->word, __ATOMIC_SEQ_CST) == WORD_REVOKED &&
	       !lock->is_favourite_inside && lock_replace_word(lock, WORD_REVOKED, WORD_TAKEN);
}

static bool try_briefly(struct lock *lock)
{
	uint64_t end_ns = clock_now_ns() + HANDOVER_NS;

	while (!lock_try_again(lock) && !revoke_bias(lock))
		if (clock_now_ns() >= end_ns)
			return false;
	return true;
}

/*
 * lock_hand_over() has no fence, so a holder can miss has_sleeper while we cannot see its release
 * yet. So we try again briefly after setting that flag, and sleep for at most 10 ms at a time.
 */
static void sleep_until_taken(struct lock *lock)
{
	struct timespec longest = clock_timespec(LONGEST_SLEEP_NS);

	if (lock_word(lock) == WORD_MUTEX) {
		pthread_mutex_lock(&lock->mutex);
		return;
	}
	for (lock->has_sleeper = 1; !try_briefly(lock); lock->has_sleeper = 1)
		futex(lock, FUTEX_WAIT_PRIVATE, &longest);
}

COLD void lock_wait(struct lock *lock, unsigned held)
{
	if (lock_try_again(lock))
		return;
	if (held & lock->rank_bit)
		log_warn("deadlock: a signal handler has interrupted one RDMA call and made "
			 "another");
	lock->waiters++;
	if (!try_briefly(lock))
		sleep_until_taken(lock);
	lock->waiters--;
}

COLD void lock_wake_sleeper(struct lock *lock)
{
	if (atomic_exchange(&lock->has_sleeper, 0))
		futex(lock, FUTEX_WAKE_PRIVATE, NULL);
}

bool lock_is_stuck(struct lock *lock, uint64_t end_ns)
{
	bool is_taken;

	lock_state.held = lock->rank_bit;
	lock->waiters++;
	while (!(is_taken = try_briefly(lock)) && clock_now_ns() < end_ns)
		sys(clock_nanosleep, CLOCK_MONOTONIC, 0,
		    (struct timespec[]){ clock_timespec(SPIN_NS) }, NULL);
	lock->waiters--;
	if (is_taken)
		lock_hand_over(lock);
	lock_state.held = 0;
	return !is_taken;
}

NOINLINE void lock_let_waiters_pass(const struct lock *lock)
{
	uint64_t end_ns = clock_now_ns() + HANDOVER_NS;

	while (load_relaxed(&lock->waiters) && clock_now_ns() < end_ns)
		continue;
}

void lock_hold_over_fork(struct lock *lock, enum fork_phase phase)
{
	static _Thread_local unsigned taken;

	if (phase == FORK_IN_CHILD)
		lock_forget_waiters(lock);
	if (phase == FORK_PREPARE && lock_state.held < lock->rank_bit) {
		lock_take(lock);
		taken |= lock->rank_bit;
	} else if (phase != FORK_PREPARE && taken & lock->rank_bit) {
		taken &= ~lock->rank_bit;
		lock_release(lock);
	}
}
