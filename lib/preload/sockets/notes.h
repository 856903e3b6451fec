/*
 * Notes on the program's descriptors, left by the calls that copy them or add them to epoll sets.
 * A descriptor can be closed unseen, so the kernel has to confirm a note before it is used. None of
 * this takes a lock.
 */
#pragma once

#include <sys/epoll.h>

#include "base/util.h"

enum { MAX_NOTED_SETS = 2 };

struct registration {
	int set;
	struct epoll_event event;
};

struct note {
	bool has_copies;
	uint8_t set_count; /* above MAX_NOTED_SETS if some are not recorded */
	struct registration registrations[MAX_NOTED_SETS];
};

/* NULL if @fd is out of range. */
const struct note *note_of(int fd);

/* epoll_ctl(), with a note of it. */
int notes_epoll_ctl(int set, int op, int fd, struct epoll_event *event);

/* Note that @copy, which may be -1, is a copy of @fd. Returns @copy. */
int notes_copy(int fd, int copy);

/* Note that @fd, which may be -1, is a new descriptor. Returns it. */
int notes_new(int fd);

/* Note that @fd is about to be closed. */
void notes_close(int fd);

/*
 * Whether the latest epoll_ctl() on @fd put the bridged socket @id in @set, and neither descriptor
 * has been seen to change since. If so, *event is what it asked for.
 */
bool notes_find_registration(int fd, uint64_t id, int set, struct epoll_event *event);
