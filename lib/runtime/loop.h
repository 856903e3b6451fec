/*
 * The libevent thread, which runs the timers and whatever else the program's threads do not.
 * All of these calls, and all callbacks, are made under the engine lock, from any thread.
 */
#pragma once

#include "runtime/engine.h"

/*
 * Start the thread if this process has none. It calls @serve each time that it wakes, before the
 * timers, and does not sleep while that returns true.
 */
int loop_start(bool (*serve)(void));

/* A descriptor that we own. A forked child's copy is closed by the watch's owner. */
struct watch;

/* Call @ready while @fd is readable. Takes over @fd, and closes it on failure. */
struct watch *watch_open(int fd, void (*ready)(void *owner), void *owner);

/* Stop calling for a moment, when the callback cannot make @fd unreadable. */
void watch_rest(struct watch *watch);

/* Stop calling, or start again. */
void watch_pause(struct watch *watch, bool is_paused);

/* The file is closed at once. Takes NULL. */
void watch_close(struct watch *watch);
