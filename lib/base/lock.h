/*
 * Our locks, and the order in which a thread may take them. Each is a futex, which takes a tenth of
 * the instructions of a pthread mutex. Under ThreadSanitizer, Helgrind and DRD it is such a mutex
 * after all, since they understand that without being told.
 *
 * A lock can be biased to one thread, its favourite, which then takes it with no atomic
 * instruction. The first other thread that wants it revokes the bias, which takes microseconds.
 *
 * No thread sleeps or reaches a cancellation point while it holds one.
 */
#pragma once

#include <assert.h>
#include <pthread.h>

#include "base/fork.h"
#include "base/hint.h"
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

enum lock_word {
	WORD_UNUSED, /* the first thread to take the lock makes it WORD_FREE or WORD_MUTEX */
	WORD_FREE,
	WORD_TAKEN,
	WORD_MUTEX, /* the pthread mutex is the lock, for good */
	WORD_BIASED,
	WORD_REVOKING, /* the favourite may not have seen this yet */
	WORD_REVOKED,  /* the lock is free once the favourite is not inside */
};

struct lock {
	unsigned word; /* an enum lock_word, and only accessed atomically */
	unsigned rank_bit;
	atomic_uint waiters;
	atomic_uint has_sleeper; /* the futex: 1 if the next release is to wake a thread */
	const struct lock_state *_Atomic favourite; /* the only thread that it is ever biased to */
	atomic_bool is_favourite_inside;	    /* only that thread writes this */
	pthread_mutex_t mutex;
};

#define LOCK_INIT(rank)                                                                            \
	{                                                                                          \
		.rank_bit = 1U << (rank), .mutex = PTHREAD_MUTEX_INITIALIZER                       \
	}

/* What this thread holds, as one bit for each rank; and the calls that base/postpone.h keeps. */
extern FAST_THREAD_LOCAL struct lock_state {
	unsigned held;
	struct postponed *postponed;
} lock_state;

/* The slow paths of the calls below. */
bool lock_try_again(struct lock *lock);
void lock_wait(struct lock *lock, unsigned held);
void lock_wake_sleeper(struct lock *lock);
void lock_let_waiters_pass(const struct lock *lock);
void postponed_run(void);

static inline bool lock_is_held(const struct lock *lock)
{
	return lock_state.held & lock->rank_bit;
}

static inline unsigned lock_word(const struct lock *lock)
{
	return __atomic_load_n(&lock->word, __ATOMIC_RELAXED);
}

static inline bool lock_replace_word(struct lock *lock, unsigned old, unsigned new)
{
	return __atomic_compare_exchange_n(&lock->word, &old, new, false, __ATOMIC_SEQ_CST,
					   __ATOMIC_SEQ_CST);
}

static inline bool lock_take_by_bias(struct lock *lock)
{
	if (lock->favourite != &lock_state || load_relaxed(&lock->is_favourite_inside))
		return false;
	/* Pairs with revoke_bias(): either it sees that we are inside, or we see its word. */
	store_relaxed(&lock->is_favourite_inside, true);
	atomic_signal_fence(memory_order_seq_cst);
	if (likely(__atomic_load_n(&lock->word, __ATOMIC_ACQUIRE) == WORD_BIASED))
		return true;
	atomic_store_explicit(&lock->is_favourite_inside, false, memory_order_release);
	return false;
}

static inline void lock_take(struct lock *lock)
{
	unsigned held = lock_state.held;

	assert(held < lock->rank_bit);
	lock_state.held = held | lock->rank_bit;
	if (likely(lock_word(lock) == WORD_FREE) ? !lock_replace_word(lock, WORD_FREE, WORD_TAKEN)
						 : !lock_take_by_bias(lock))
		lock_wait(lock, held);
}

static inline bool lock_try(struct lock *lock)
{
	unsigned held = lock_state.held;

	assert(held < lock->rank_bit);
	lock_state.held = held | lock->rank_bit;
	if (lock_replace_word(lock, WORD_FREE, WORD_TAKEN) || lock_try_again(lock))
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

/*
 * A fence between the store and the load would cost as much as taking the lock does.
 * sleep_until_taken() makes up for its absence.
 */
static inline void lock_hand_over(struct lock *lock)
{
	unsigned word = lock_word(lock);

	if (likely(word == WORD_TAKEN))
		__atomic_store_n(&lock->word, WORD_FREE, __ATOMIC_RELEASE);
	else if (word != WORD_MUTEX)
		atomic_store_explicit(&lock->is_favourite_inside, false, memory_order_release);
	else
		pthread_mutex_unlock(&lock->mutex);
	atomic_signal_fence(memory_order_seq_cst);
	if (load_relaxed(&lock->has_sleeper))
		lock_wake_sleeper(lock);
}

static inline void lock_release(struct lock *lock)
{
	assert(lock_is_held(lock));
	lock_hand_over(lock);
	lock_state.held ^= lock->rank_bit;
	if (unlikely(lock_state.postponed) && !lock_state.held)
		postponed_run();
}

/*
 * Bias the lock to this thread, which holds it. This does nothing if threads are waiting, or if
 * the lock has ever been biased to another. lock_try() fails on a biased lock.
 */
void lock_bias(struct lock *lock);

/* Whether the lock stays taken until @end_ns. The caller holds no lock. */
bool lock_is_stuck(struct lock *lock, uint64_t end_ns);

/*
 * For each phase of a fork: hold the lock, so that the child copies no half-made change. A signal
 * handler that forks may have interrupted this lock's holder, and then it is left alone.
 */
void lock_hold_over_fork(struct lock *lock, enum fork_phase phase);

/* In the child of a fork, where the threads that were waiting do not exist. */
static inline void lock_forget_waiters(struct lock *lock)
{
	atomic_exchange(&lock->waiters, 0);
	/* One of them may have been revoking the bias. */
	lock_replace_word(lock, WORD_REVOKING, WORD_REVOKED);
}
