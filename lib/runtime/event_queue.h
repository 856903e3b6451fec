/*
 * A queue of events, with a descriptor that is readable exactly while the queue is not empty.
 * Waiting behaves like a read from a kernel file: it honours O_NONBLOCK and SA_RESTART, fails with
 * EINTR, and is a cancellation point.
 */
#pragma once

#include "runtime/polling.h"
#include "runtime/runtime.h"
#include "runtime/token.h"

struct event_queue {
	struct list in_runtime; /* guarded by the main lock */
	struct lock *lock;	/* guards all the rest */
	struct list items;
	atomic_uint changes; /* lets a thread that spins see news without the lock */
	unsigned waiters;
	unsigned takers; /* threads that are about to take an item, and so need no token */
	bool is_closed;

	int fd;
	int *public_fd;	 /* where the program finds the number */
	uint64_t inode;	 /* tells whether the number is still this queue's */
	unsigned tokens; /* ours that are in the socket, or that a waiter has just taken */
	struct token_address address;
	void (*peer_token_came)(struct event_queue *queue, uint32_t key);
	void *owner;

	/* A waiter first spins on @shard, if the owner has set one, for this kind of traffic. */
	struct shard *shard;
	enum traffic traffic;
	struct backoff spin;
};

/* The caller holds the main lock. Sets *@public_fd, now and if the descriptor is ever replaced. */
int event_queue_open(struct runtime *runtime, struct lock *lock, int *public_fd,
		     struct event_queue **queue);

/* Move the descriptor to a high number, for a queue that the program has not asked for. */
void event_queue_move_aside(struct event_queue *queue);

/*
 * The caller holds the main lock and the queue's, and has removed the items. Threads that are
 * waiting stay blocked, as they do on Linux.
 */
void event_queue_close(struct event_queue *queue);

/*
 * Give a new socket to each queue whose descriptor the program has closed; and in a child, to all
 * of them, so that neither process disturbs the other. The caller holds the main lock.
 */
void event_queues_renew(struct runtime *runtime, bool in_child);

/* The rest are called under the queue's lock. */
void event_queue_post(struct event_queue *queue, struct list *item);

/* Does nothing to an item that is not queued. */
void event_queue_withdraw(struct event_queue *queue, struct list *item);

/*
 * Let other processes make the descriptor readable, with tokens sent to @queue->address. Each has a
 * key, for which @token_came posts an item. Returns -EAGAIN while the descriptor is readable.
 */
int event_queue_admit_peers(struct event_queue *queue,
			    void (*token_came)(struct event_queue *queue, uint32_t key));

/* Turn those that are waiting into items. */
void event_queue_take_peer_tokens(struct event_queue *queue);

/*
 * Set *item to the oldest, which the caller then withdraws. The lock is released while this waits.
 * After a failure, the queue may have been freed.
 */
int event_queue_wait(struct event_queue *queue, struct list **item);
