/* Blocking calls: they poll briefly, and then sleep until the socket's state changes. */
#pragma once

#include "base/timer.h"
#include "rsocket/socket.h"

/* The deadline of a call that starts now: 0 if it must not block, TIMER_NEVER if it has none. */
uint64_t wait_deadline(const struct rsocket *socket, int flags, const struct timeval *timeout);

/*
 * ppoll() and epoll_wait() as cancellation points that return -errno. They bypass libc's names,
 * which a preloaded library may have pointed at rpoll() and repoll_wait(). A negative timeout is
 * no timeout.
 */
int wait_in_poll(struct pollfd *fds, nfds_t count, int64_t timeout_ns);
int wait_in_epoll(int fd, struct epoll_event *events, int room, int timeout_ms);

/*
 * Repeat @attempt until it returns something other than -EAGAIN, or the deadline passes. The
 * socket's lock is released between attempts. Like a system call, this may fail with -EINTR,
 * honours SA_RESTART, and is a cancellation point. Cancellation unlocks and releases the socket.
 */
int wait_until(struct rsocket *socket, int (*attempt)(struct rsocket *socket, void *argument),
	       void *argument, uint64_t deadline_ns);
