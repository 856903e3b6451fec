/* Blocking: trying again for a moment, and then sleeping until the socket has changed. */
#pragma once

#include "base/timer.h"
#include "rsocket/socket.h"

/* Longer than it takes to wake a sleeper, so that two busy ends find their way out of sleeping. */
#define SPIN_NS (60 * NS_PER_US)

/* When a call that starts now has to give up: 0 if it must not block, or TIMER_NEVER. */
uint64_t wait_deadline(const struct rsocket *socket, int flags, const struct timeval *timeout);

/*
 * Repeat @attempt until it gives something other than -EAGAIN, or the deadline has passed. Like a
 * kernel call it may fail with EINTR, honours SA_RESTART, and is a cancellation point; a thread
 * that is cancelled here does what socket_leave() would. The lock is released meanwhile.
 */
int wait_until(struct rsocket *socket, int (*attempt)(struct rsocket *socket, void *argument),
	       void *argument, uint64_t deadline_ns);
