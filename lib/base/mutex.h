/*
 * The outer locks, and the order in which a thread may take them. Unlike those of base/lock.h, they
 * are held around rdma_* and ibv_* calls, so they all come before those.
 */
#pragma once

#include <assert.h>
#include <pthread.h>

#include "base/util.h"

/* A thread takes a mutex only if all that it holds come earlier in this list. */
enum mutex_rank {
	/*
	 * From ibv_wr_start() to ibv_wr_complete(), and from ibv_start_poll() to ibv_end_poll().
	 * The program may hold several, in an order of its own: take them with mutex_lock_nested().
	 */
	MUTEX_BATCH,
	MUTEX_BRIDGES,
	MUTEX_BRIDGE_FDS,
	MUTEX_REPOLL_SET,
	MUTEX_RSOCKET, /* a listener's, and nested in that one of its children's */
	MUTEX_REPOLL_READY,
	MUTEX_RSOCKET_SERVICE,
	MUTEX_RSOCKET_TABLE,
	MUTEX_ID_QP,
	MUTEX_KERNEL_CHANNEL,
	MUTEX_RANK_COUNT
};

struct mutex {
	pthread_mutex_t pthread;
	enum mutex_rank rank;
};

#define MUTEX_INIT(rank)                                                                           \
	{                                                                                          \
		PTHREAD_MUTEX_INITIALIZER, rank                                                    \
	}

/* How many of each rank this thread holds or waits for. Each library has its own counts. */
extern _Thread_local unsigned mutexes_held[MUTEX_RANK_COUNT]
	__attribute__((tls_model("initial-exec")));

/* For assertions: whether the caller holds no inner lock, and no mutex of @rank or a later one. */
bool mutex_order_allows(unsigned rank);

/* Take @mutex, when the caller may hold others of the same rank. */
static inline void mutex_lock_nested(struct mutex *mutex)
{
	assert(mutex_order_allows(mutex->rank + 1));
	mutexes_held[mutex->rank]++;
	pthread_mutex_lock(&mutex->pthread);
}

static inline void mutex_lock(struct mutex *mutex)
{
	assert(mutex_order_allows(mutex->rank));
	mutex_lock_nested(mutex);
}

/* Returns false after a second. This cannot deadlock, so it may be out of order. */
bool mutex_lock_or_give_up(struct mutex *mutex);

static inline void mutex_unlock(struct mutex *mutex)
{
	enum mutex_rank rank = mutex->rank; /* once unlocked, @mutex may be freed */

	pthread_mutex_unlock(&mutex->pthread);
	mutexes_held[rank]--;
}

/* In the child of a fork, where the thread that may have held @mutex does not exist. */
static inline void mutex_reset(struct mutex *mutex)
{
	pthread_mutex_init(&mutex->pthread, NULL);
}
