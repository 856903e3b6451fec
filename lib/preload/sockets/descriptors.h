/* What we need to know about the program's descriptors. None of this takes a lock. */
#pragma once

#include <poll.h>

#include "base/util.h"

/* The kernel's number for the socket at @fd, which is never reused; 0 if @fd is no socket. */
uint64_t socket_id(int fd);

/* An option that is an int, by system call. option_get() returns -1 on failure. */
int option_get(int fd, int level, int name);
void option_set(int fd, int level, int name, int value);

/*
 * A hint is the id of the bridged socket that was last seen at a number, or 0. It spares other
 * descriptors a system call. It may be missing or stale, so it is verified before data is sent.
 */
uint64_t hint_get(int fd);
void hint_set(int fd, uint64_t id);
void hints_clear(void);

/* Returns the hint of @fd if it is correct. Otherwise clears it and returns 0. */
uint64_t hint_verify(int fd);

/* Returns a descriptor whose verified hint is @id, or -1. */
int hint_find(uint64_t id);

/* Which POLL* events of @fd hold now. This is no cancellation point. */
short poll_now(int fd, short events);
int poll_many_now(struct pollfd *fds, nfds_t count);

/* Call @visit for each open descriptor from @first to @last that is not urcm's own. */
void descriptors_each(unsigned first, unsigned last, void (*visit)(int fd, void *argument),
		      void *argument);

/* Make @fd refer to the file of @replacement, and keep its close-on-exec flag. */
void descriptor_replace(int fd, int replacement);
