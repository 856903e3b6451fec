/* select(), for whoever has a poll(). */
#pragma once

#include <poll.h>
#include <sys/select.h>

enum { SELECT_SETS = 3 }; /* for reading, writing and exceptions; any may be NULL */

typedef int poll_call(struct pollfd *fds, nfds_t count, int timeout_ms);

/* The POLL* events that the sets ask about for @fd. */
short select_events(fd_set *sets[SELECT_SETS], int fd);

/* Returns, and sets errno and @timeout, as Linux's select() does. */
int select_by_poll(int limit, fd_set *sets[SELECT_SETS], struct timeval *timeout, poll_call *call);
