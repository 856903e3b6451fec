/* What all of a process's devices share: the shards, and the loop that serves them. */
#pragma once

#include <errno.h>
#include <sys/types.h>

#include "base/postpone.h"
#include "runtime/shard.h"

struct runtime {
	struct shard shards[SHARD_COUNT];
	struct lock loop_lock;

	/* Guarded by the main lock. */
	struct loop *loop; /* NULL until started; it changes only under every lock */
	struct loop *retired_loops;
	struct list event_queues;
	uid_t first_user;      /* ours when the loop started; it changes as the loop does */
	unsigned thread_count; /* that have asked for a shard */
};

void runtime_init(struct runtime *runtime);

static inline struct shard *runtime_main(struct runtime *runtime)
{
	return &runtime->shards[0];
}

/* Whether @user is ours now, or was before the program gave up its privileges. */
bool runtime_is_own_user(const struct runtime *runtime, uid_t user);

/* The main lock. */
void runtime_lock(struct runtime *runtime);
void runtime_unlock(struct runtime *runtime);

static inline bool runtime_is_locked(const struct runtime *runtime)
{
	return shard_is_locked(&runtime->shards[0]);
}

/* Runs @call, an expression that gives a number or -errno, under the main lock. */
#define LOCKED(which, call)                                                                        \
	({                                                                                         \
		struct runtime *locked_ = (which);                                                 \
		int result_ = -EDEADLK;                                                            \
                                                                                                   \
		if (!call_is_reentrant()) {                                                        \
			runtime_lock(locked_);                                                     \
			result_ = (call);                                                          \
			runtime_unlock(locked_);                                                   \
		}                                                                                  \
		result_;                                                                           \
	})

/* The same for a call that gives -ERESTART when it needs time. It is repeated after a pause. */
#define LOCKED_WITH_RETRIES(which, call)                                                           \
	({                                                                                         \
		int last_;                                                                         \
                                                                                                   \
		while ((last_ = LOCKED(which, call)) == -ERESTART)                                 \
			runtime_pause();                                                           \
		last_;                                                                             \
	})

void runtime_pause(void);

/*
 * Add every other shard's lock to the main one. A table that is written only like this, such as the
 * one of memory keys, can be read under any one shard's lock.
 */
void runtime_lock_others(struct runtime *runtime);
void runtime_unlock_others(struct runtime *runtime);

/*
 * The shard for a new object: the one numbered @index, or for 0 the calling thread's. Threads get
 * shards in turn as they first ask, starting with the main one. The caller holds the main lock.
 */
struct shard *runtime_choose_shard(struct runtime *runtime, unsigned index);

/* Whether some thread has held a shard's lock for a second, as one in a signal handler might. */
bool runtime_is_stuck(struct runtime *runtime);

/* Take every lock, so that a fork copies no half-made change; then release all but the main one. */
void runtime_freeze(struct runtime *runtime);
void runtime_thaw(struct runtime *runtime, bool in_child);
