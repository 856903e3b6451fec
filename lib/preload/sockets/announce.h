/*
 * Announcing data: epoll_wait() reports a connection as readable while its data is still in the
 * rsocket, and the program's read then takes it from there. That saves the trip through the Unix
 * socket, which is the slowest part of a message.
 *
 * A read that bypasses us would find nothing yet. So this is only for connections whose reads we
 * have long been seeing, and data that is still unread at the next poll is queued after all.
 */
#pragma once

#include <sys/epoll.h>

/* A call of epoll_wait(), whose first @count events are announcements. */
struct announcements {
	int set;
	struct epoll_event *events;
	int room, count;
};

/* As bridges_poll(), but announces what it can. The caller holds the lock, and @count is 0. */
unsigned announcements_gather(struct announcements *announcements);

/*
 * Add the events that the kernel has now. Returns the total, or -1 with errno set. This needs no
 * lock.
 */
int announcements_complete(const struct announcements *announcements);
