#include "base/lock.h"

#include "base/clock.h"
#include "base/log.h"

/* After this long, the holder is more likely waiting for our core than running on another. */
#define SPIN_NS (2 * NS_PER_US)

_Thread_local struct lock_state lock_state;

NOINLINE void lock_wait(struct lock *lock, unsigned held)
{
	uint64_t end_ns = clock_now_ns() + SPIN_NS;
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
	uint64_t end_ns = clock_now_ns() + SPIN_NS;

	while (load_relaxed(&lock->waiters) && clock_now_ns() < end_ns)
		continue;
}
