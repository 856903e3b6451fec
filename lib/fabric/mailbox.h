/*
 * A queue of events, with a descriptor that is readable exactly while it is not empty. Waiting
 * behaves like a read from a kernel file: it honours O_NONBLOCK and SA_RESTART, fails with EINTR,
 * and is a cancellation point. All calls are made under the engine lock.
 */
#pragma once

#include "base/habit.h"
#include "fabric/engine.h"

struct mailbox {
	int fd;
	uint64_t inode; /* tells whether @fd is still ours */
	struct list items;
	struct list in_all;
	unsigned waiters;
	_Atomic bool
		is_raised; /* the descriptor is readable; it catches up as the lock is released */
	struct task update;
	struct habit spinning;
	bool is_for_cm; /* the owner sets it if the items come of MADs */
	_Atomic bool is_closed;
};

int mailbox_open(struct mailbox **box);

/* The owner has removed the items. Threads that are waiting stay blocked, as they do on Linux. */
void mailbox_close(struct mailbox *box);

void mailbox_post(struct mailbox *box, struct list *item);

/* Does nothing to an item that is not queued. */
void mailbox_withdraw(struct mailbox *box, struct list *item);

/* Set *item to the oldest, which stays queued. Releases the lock while it waits for one. */
int mailbox_wait(struct mailbox *box, struct list **item);
