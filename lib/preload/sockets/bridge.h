/*
 * The bridge, for what an rsocket cannot do: cross a fork or an exec, be duplicated, or be used
 * from inside libc. The program gets one end of a Unix socket in its place, and a thread of this
 * process carries between the other end and the rsocket. A listener's end brings it descriptors.
 */
#pragma once

#include "preload/sockets/direct.h"
#include "preload/sockets/label.h"

/* The caller of these three holds the lock. */

/* Put such an end at direct->fd, and take over one reference. Returns 0 or -errno. */
int bridge_replace(struct direct *direct);

/* A call that the bridge may have been waiting for has ended. */
void bridge_wake(void);

void bridge_forget_in_child(void);

/* accept4() on a listener's end. Returns -errno on failure. */
int bridge_accept(int fd, int flags);
