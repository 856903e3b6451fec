/*
 * libevent would open descriptors at the low numbers that are the program's, and end the process if
 * it got none. So our copy is given substitutes for the calls that open and close them.
 */
#include "isolation/libevent.h"

#include "isolation/private_copy.h"

static _Thread_local int epoll_fd_for_new_base;

static int give_epoll_fd(int flags)
{
	return epoll_fd_for_new_base;
}

/* The pipe is only for signals. */
static int give_no_pipe(int fds[2], int flags)
{
	fds[0] = fds[1] = -1;
	return 0;
}

static int leave_open(int fd)
{
	return 0;
}

/* Variables such as EVENT_NOEPOLL are meant for the program's libevent. */
static char *find_no_variable(const char *name)
{
	return NULL;
}

static const struct substitute substitutes[] = { { "epoll_create1", give_epoll_fd },
						 { "pipe2", give_no_pipe },
						 { "close", leave_open },
						 { "getenv", find_no_variable },
						 { 0 } };

static struct private_copy libevent = { LIBEVENT_SONAME, substitutes };

__attribute__((constructor)) static void load_libevent(void)
{
	private_copy_load(&libevent);
}

struct event_base *libevent_new_base(int epoll_fd)
{
	__typeof__(event_base_new) *new_base = private_copy_find(&libevent, "event_base_new");

	epoll_fd_for_new_base = epoll_fd;
	return new_base();
}

/* clang-format off */
FORWARD(libevent, int, event_base_loop, (struct event_base *base, int flags), base, flags)
FORWARD(libevent, void, event_base_free, (struct event_base *base), base)
FORWARD(libevent, struct event *, event_new,
	(struct event_base *base, evutil_socket_t fd, short what, event_callback_fn callback,
	 void *argument),
	base, fd, what, callback, argument)
FORWARD(libevent, int, event_add, (struct event *ev, const struct timeval *timeout), ev, timeout)
FORWARD(libevent, void, event_free, (struct event *ev), ev)
/* clang-format on */
