/* Our private copy of libevent. Its calls have their usual names, but for the one below. */
#pragma once

#include <event2/event.h>

/*
 * A base that waits on @epoll_fd, an empty set that stays the caller's to close. It opens no
 * descriptor, has no locks, and cannot watch signals. Returns NULL if memory is short.
 */
struct event_base *libevent_new_base(int epoll_fd);
