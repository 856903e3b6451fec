/*
 * Waiting. A thread that reads bridged sockets polls their rsockets briefly before it sleeps, which
 * saves waking the service thread.
 */
#pragma once

/*
 * Poll until @fd is readable, or for a short time. The caller holds the lock. Returns -EINTR if a
 * signal came that would have interrupted read(), else 0.
 */
int polling_await_readable(int fd);
