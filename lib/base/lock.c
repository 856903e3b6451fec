#include "base/lock.h"

#include <linux/futex.h>

#include "base/checkers.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/spin.h"
#include "base/sys.h"

/* After this long, the holder is more likely waiting for our core than running on another. */
#define HANDOVER_NS (2 * NS_PER_US)

_Thread_local struct lock_state lock_state;

static unsigned word_of(const struct lock *lock)
{
	return __atomic_load_n(&lock->word, __ATOMIC_RELAXED);
}

static unsigned exchange_word(struct lock *lock, unsigned new)
{
	return __atomic_exchange_n(&lock->word, new, __ATOMIC_SEQ_CST);
}

static void futex(struct lock *lock, int operation, int value)
{
	int saved_errno = errno;

	sys(futex, &lock->word, operation, value, NULL);
	errno = saved_errno;
}

NOINLINE bool lock_try_again(struct lock *lock)
{
	if (word_of(lock) == WORD_UNUSED)
		lock_replace_word(lock, WORD_UNUSED,
				  checkers_are_present() ? WORD_MUTEX : WORD_FREE);
	if (word_of(lock) == WORD_MUTEX)
		return !pthread_mutex_trylock(&lock->mutex);
	return word_of(lock) == WORD_FREE && lock_replace_word(lock, WORD_FREE, WORD_TAKEN);
}

static bool try_briefly(struct lock *lock)
{
	uint64_t end_ns = clock_now_ns() + HANDOVER_NS;

	while (!lock_try_again(lock))
		if (clock_now_ns() >= end_ns)
			return false;
	return true;
}

static void sleep_until_taken(struct lock *lock)
{
	if (word_of(lock) == WORD_MUTEX)
		pthread_mutex_lock(&lock->mutex);
	else
		while (exchange_word(lock, WORD_CONTENDED) != WORD_FREE)
			futex(lock, FUTEX_WAIT_PRIVATE, WORD_CONTENDED);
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

COLD void lock_hand_over(struct lock *lock)
{
	if (word_of(lock) == WORD_MUTEX)
		pthread_mutex_unlock(&lock->mutex);
	else if (exchange_word(lock, WORD_FREE) == WORD_CONTENDED)
		futex(lock, FUTEX_WAKE_PRIVATE, 1);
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
