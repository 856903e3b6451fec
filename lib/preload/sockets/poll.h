/*
 * Waiting. A thread that reads bridged sockets polls their rsockets briefly before it sleeps, which
 * saves waking the service thread. This affects only speed: the events are the kernel's.
 */
#pragma once

#include "preload/sockets/bridge.h"

/* The calling thread is about to read the bridged socket @id. Whether it has to note that. */
bool polling_wants_note(uint64_t id);

/* The calling thread is about to read the program's end of @bridge. The caller holds the lock. */
void polling_note_read(struct bridge *bridge, bool will_wait);

/* Whether the calling thread has read a bridged socket. No thread of urcm's own ever has. */
bool polling_is_reader(void);

/*
 * Poll until @fd is readable, or for a short time. The caller holds the lock. Returns -EINTR if a
 * signal came that would have interrupted read(), else 0.
 */
int polling_await_readable(int fd);
