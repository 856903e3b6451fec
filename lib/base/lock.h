/*
 * A lock that is cheap to release: one store, and never a system call. A thread that finds it taken
 * stays away for longer and longer, which lets the holder run on with its cache warm.
 */
#pragma once

#include "base/util.h"

/* Starts out zero. */
struct lock {
	alignas(CACHE_LINE) atomic_bool is_taken;
	atomic_uint demands;
};

/* Returns false if it is still taken after @patience_ns. */
bool lock_await(struct lock *lock, uint64_t patience_ns);

/* The same, ahead of all that do not demand it. */
bool lock_demand(struct lock *lock, uint64_t patience_ns);

static inline bool lock_try(struct lock *lock)
{
	return !atomic_exchange_explicit(&lock->is_taken, true, memory_order_acquire);
}

static inline void lock_take(struct lock *lock)
{
	if (load_relaxed(&lock->demands) || !lock_try(lock))
		lock_await(lock, UINT64_MAX);
}

static inline void lock_release(struct lock *lock)
{
	atomic_store_explicit(&lock->is_taken, false, memory_order_release);
}
