/*
 * A queue of events, with a descriptor that is readable exactly while it is not empty. Waiting
 * behaves like a read from a kernel file: it honours O_NONBLOCK and SA_RESTART, fails with EINTR,
 * and is a cancellation point. All calls are made under the engine lock.
 */
#pragma once

#include "base/backoff.h"
#include "runtime/engine.h"

struct event_queue {
	int fd;
	uint64_t inode; /* tells whether @fd is still ours */
	struct list items;
	struct list in_all;
	unsigned waiters;
	_Atomic bool
		is_raised; /* the descriptor is readable; it catches up as the lock is released */
	struct task update;
	struct backoff spinning;
	bool is_for_cm; /* the owner sets it if the items come of MADs */
	_Atomic bool is_closed;
};

int event_queue_open(struct event_queue **box);

/* The owner has removed the items. Threads that are waiting stay blocked, as they do on Linux. */
void event_queue_close(struct event_queue *box);

void event_queue_post(struct event_queue *box, struct list *item);

/* Does nothing to an item that is not queued. */
void event_queue_withdraw(struct event_queue *box, struct list *item);

/* Set *item to the oldest, which stays queued. Releases the lock while it waits for one. */
int event_queue_wait(struct event_queue *box, struct list **item);
