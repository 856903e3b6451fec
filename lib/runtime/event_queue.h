/*
 * A queue of events, with a descriptor that is readable exactly while the queue is not empty.
 * Waiting behaves like a read from a kernel file: it honours O_NONBLOCK and SA_RESTART, fails with
 * EINTR, and is a cancellation point. As there, a new event wakes those who watch the descriptor
 * even if it was readable already, which EPOLLET and O_ASYNC rely on.
 */
#pragma once

#include "runtime/polling.h"
#include "runtime/token.h"

struct event_queue {
	struct list in_all;
	struct task flush; /* guarded by the control lock */
	struct lock *lock; /* guards all the rest */
	struct list items;
	atomic_uint changes; /* lets a thread that spins see news without the lock */
	unsigned waiters;
	unsigned takers; /* threads that are about to take an item, and so need no token */
	bool is_closed;

	int fd;
	int *public_fd;	  /* where the program finds the number */
	uint64_t inode;	  /* tells whether the number is still this queue's */
	unsigned tokens;  /* ours that are in the socket, or that a waiter has just taken */
	bool owes_wakeup; /* an item has been added since the last of those was sent */
	struct token_address address;
	void (*peer_token_came)(struct event_queue *queue, const struct token *token);
	void *owner;

	/* A waiter first spins on @shard, if the owner has set one. */
	struct shard *shard;
	struct spin spin;

	/* For event_queue_post_soon(). */
	struct task late_token;
	unsigned prompt_events; /* how many more are signalled at once, in any case */
	bool has_blocked;	/* the program has waited in event_queue_wait() */
	bool was_read;		/* since @late_token was put off */
};

/*
 * The caller holds the control lock. Sets *@public_fd, now and if the descriptor is ever replaced.
 */
int event_queue_open(struct lock *lock, int *public_fd, struct event_queue **queue);

/* Move the descriptor to a high number, for a queue that the program has not asked for. */
void event_queue_move_aside(struct event_queue *queue);

/*
 * The caller holds the control lock and the queue's, and has removed the items. Threads that are
 * waiting stay blocked, as they do on Linux.
 */
void event_queue_close(struct event_queue *queue);

/*
 * Give a new socket to each queue whose descriptor the program has closed; and in a child, to all
 * of them, so that neither process disturbs the other. The caller holds the control lock.
 */
void event_queues_renew(bool in_child);

/* The rest are called under the queue's lock. */
void event_queue_post(struct event_queue *queue, struct list *item);

/*
 * The same for a CM event that might as well have happened a few milliseconds later. A program
 * that keeps blocking in event_queue_wait() takes it before then, which saves sending its token.
 */
void event_queue_post_soon(struct event_queue *queue, struct list *item);

/*
 * The same in two steps, so that a batch of items wakes watchers once. An item that is queued
 * already keeps its place. The first step is enough to make the descriptor readable.
 */
void event_queue_add(struct event_queue *queue, struct list *item);
void event_queue_flush(struct event_queue *queue);

/* For a queued item that stands for more events than the one just taken. This is no new event. */
void event_queue_move_to_back(struct event_queue *queue, struct list *item);

/* Remove the item that event_queue_wait() has just found for the program. */
void event_queue_take(struct event_queue *queue, struct list *item);

/* Does nothing to an item that is not queued. */
void event_queue_withdraw(struct event_queue *queue, struct list *item);

/*
 * Let other processes make the descriptor readable, with tokens sent to @queue->address. For each,
 * @token_came may add an item. Returns -EAGAIN while the descriptor is readable.
 */
int event_queue_admit_peers(struct event_queue *queue,
			    void (*token_came)(struct event_queue *queue,
					       const struct token *token));

/* Turn those that are waiting into items. */
void event_queue_take_peer_tokens(struct event_queue *queue);

/* The same, but first make sure that no more can come, until peers are admitted again. */
void event_queue_shut_out_peers(struct event_queue *queue);

/*
 * Set *item to the oldest, which the caller then removes. The lock is released while this waits.
 * After a failure, the queue may have been freed.
 */
int event_queue_wait(struct event_queue *queue, struct list **item);
