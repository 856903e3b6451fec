/*
 * Our locks, and the order in which a thread may take them. Each is a pthread mutex, so
 * ThreadSanitizer, Helgrind and DRD understand it without being told.
 *
 * No thread sleeps or reaches a cancellation point while it holds one.
 */
#pragma once

#include <assert.h>
#include <pthread.h>

#include "base/fork.h"
#include "base/util.h"

enum { SHARD_COUNT = 8 }; /* of data shards */

/* A thread takes a lock only if all that it holds come earlier in this list. */
enum lock_rank {
	LOCK_CONTROL,			     /* see runtime/shard.h */
	LOCK_SHARD,			     /* plus a data shard's index */
	LOCK_UDP = LOCK_SHARD + SHARD_COUNT, /* see carrier/udp/receive.h */
	LOCK_MEMORY_WINDOWS,
	LOCK_UDP_INBOXES,
	LOCK_PEERS, /* see carrier/shm/peers.h */
	LOCK_TAP,   /* the capture's file */
	LOCK_SHARED_CQ,
	LOCK_EVENTS, /* plus a shard's index: the event queues that its threads created */
	LOCK_LOOP = LOCK_EVENTS + SHARD_COUNT + 1, /* the changes that the loop has yet to apply */
	LOCK_ACKS,				   /* see base/acks.h */
	LOCK_STRICT,				   /* see strict/report.h */
	LOCK_PINS,				   /* see memory/pin.h */
};

struct lock {
	pthread_mutex_t mutex;
	unsigned rank_bit;
	atomic_uint waiters;
};

#define LOCK_INIT(rank)                                                                            \
	{                                                                                          \
		PTHREAD_MUTEX_INITIALIZER, 1U << (rank)                                            \
	}

/* What this thread holds, as one bit for each rank; and the calls that base/postpone.h keeps. */
extern _Thread_local struct lock_state {
	unsigned held;
	struct postponed *postponed;
} lock_state __attribute__((tls_model("initial-exec")));

/* The slow paths of the calls below. */
void lock_wait(struct lock *lock, unsigned held);
void lock_let_waiters_pass(const struct lock *lock);
void postponed_run(void);

static inline bool lock_is_held(const struct lock *lock)
{
	return lock_state.held & lock->rank_bit;
}

static inline void lock_take(struct lock *lock)
{
	unsigned held = lock_state.held;

	assert(held < lock->rank_bit);
	lock_state.held = held | lock->rank_bit;
	if (pthread_mutex_trylock(&lock->mutex))
		lock_wait(lock, held);
}

static inline bool lock_try(struct lock *lock)
{
	unsigned held = lock_state.held;

	assert(held < lock->rank_bit);
	lock_state.held = held | lock->rank_bit;
	if (!pthread_mutex_trylock(&lock->mutex))
		return true;
	lock_state.held = held;
	return false;
}

/* For a thread that takes the lock in a tight loop, and would otherwise starve the others. */
static inline void lock_take_after_waiters(struct lock *lock)
{
	if (load_relaxed(&lock->waiters))
		lock_let_waiters_pass(lock);
	lock_take(lock);
}

static inline void lock_release(struct lock *lock)
{
	unsigned held = lock_state.held & ~lock->rank_bit;

	assert(lock_is_held(lock));
	pthread_mutex_unlock(&lock->mutex);
	lock_state.held = held;
	if (lock_state.postponed && !held)
		postponed_run();
}

/*
 * For each phase of a fork: hold the lock, so that the child copies no half-made change. A signal
 * handler that forks may have interrupted this lock's holder, and then it is left alone.
 */
void lock_hold_over_fork(struct lock *lock, enum fork_phase phase);

/* In the child of a fork, where the threads that were waiting do not exist. */
static inline void lock_forget_waiters(struct lock *lock)
{
	atomic_exchange(&lock->waiters, 0);
}
