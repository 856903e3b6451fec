#include "base/lock.h"

#include "base/clock.h"
#include "base/log.h"

/* After this long, the holder is more likely waiting for our core than running on another. */
#define HANDOVER_NS (2 * NS_PER_US)

_Thread_local struct lock_state lock_state;

NOINLINE void lock_wait(struct lock *lock, unsigned held)
{
	uint64_t end_ns = clock_now_ns() + HANDOVER_NS;
	bool is_busy;

	if (held & lock->rank_bit)
		log_warn("deadlock: a signal handler has interrupted one RDMA call and made "
			 "another");
	lock->waiters++;
	while ((is_busy = pthread_mutex_trylock(&lock->mutex)) && clock_now_ns() < end_ns)
		continue;
	if (is_busy)
		pthread_mutex_lock(&lock->mutex);
	lock->waiters--;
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
