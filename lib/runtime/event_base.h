/* Making a libevent base that keeps out of the program's way. */
#pragma once

struct event_base;

/* An epoll set, and the two ends of a pipe for signals. */
enum { EVENT_BASE_FDS = 3 };

/*
 * Set *base, and @fds to the descriptors that it has opened, which count as adopted. @any_fd is a
 * descriptor of ours. Returns 0 or -errno.
 */
int event_base_open(struct event_base **base, int fds[EVENT_BASE_FDS], int any_fd);
