/* The loop: our libevent thread, which does whatever the program's threads are not there to do. */
#pragma once

#include <sys/types.h>

#include "runtime/shard.h"

/* These hold the control lock. Starting a loop that is running does nothing. */
int loop_start(void (*serve)(struct shard *shard));
bool loop_exists(void);

/* Whether the program has closed the loop's descriptors, as closefrom() does. */
bool loop_is_broken(void);

/*
 * Give up the loop, under every shard's lock, once its watches are closed. Its thread ends if it
 * can still be woken. The next loop_start() makes a new one.
 */
void loop_retire(bool in_child);

/* End the thread and wait for it, as leak checkers want at exit. The caller holds no lock. */
void loop_join(void);

/* Start the thread again after loop_join(), here or in a forked child. Hold the control lock. */
int loop_resume(void);

/* Have the loop call its serve function under @shard's lock. Any shard's lock is enough. */
void loop_serve_soon(const struct shard *shard);
bool loop_has_due_shards(void);

/* Our user when the loop started. The program may have given up its privileges since. */
extern uid_t first_user;
bool user_is_ours(uid_t user);

/*
 * A descriptor that the loop watches for a shard. Callbacks hold that shard's lock. So do the
 * calls, except that any shard's is enough to open or pause one.
 */
struct watch;

/* Call @ready while @fd is readable. Takes over @fd, which is adopted, and closes it on failure. */
struct watch *watch_open(struct shard *shard, int fd, void (*ready)(void *owner), void *owner);

/* Stop calling for a moment, when the callback cannot make the descriptor unreadable. */
void watch_rest(struct watch *watch);

/* Stop calling, or start again. */
void watch_pause(struct watch *watch, bool is_paused);

/*
 * The file is closed at once. Takes NULL. If other processes have the file too, and the loop is to
 * go on, call this only from a watch's callback.
 */
void watch_close(struct watch *watch);
