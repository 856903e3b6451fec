/* The calls that close a descriptor, and those that need it to be a real one. */
#include <fcntl.h>
#include <stdio.h>

#include "base/sys.h"
#include "preload/replace.h"
#include "preload/sockets/direct.h"
#include "preload/sockets/epoll.h"

static void forget(int fd)
{
	direct_forget(fd);
	epoll_close_set(fd);
}

REPLACE(int, close, int fd)
{
	forget(fd);
	return NEXT(close)(fd);
}

static bool is_real(int fd)
{
	return !sys_return(direct_to_bridge(fd));
}

/* A copy closes whatever had its number, unless it fails. */
static bool may_copy(int fd, int copy)
{
	if (!is_real(fd))
		return false;
	if (fd != copy && sys(fcntl, fd, F_GETFD, 0L) >= 0)
		forget(copy);
	return true;
}

/* A call that goes ahead if @condition, which puts its descriptors on the bridge, holds. */
#define BRIDGE(type, failure, name, parameters, arguments, condition)                              \
	REPLACE(type, name, UNWRAP parameters)                                                     \
	{                                                                                          \
		return (condition) ? NEXT(name)(UNWRAP arguments) : (failure);                     \
	}

/* clang-format off */
BRIDGE(int,     -1,    dup,        (int fd),                      (fd),              is_real(fd))
BRIDGE(int,     -1,    dup2,       (int fd, int to),              (fd, to),          may_copy(fd, to))
BRIDGE(int,     -1,    dup3,       (int fd, int to, int flags),   (fd, to, flags),   may_copy(fd, to))
BRIDGE(FILE *,  NULL,  fdopen,     (int fd, const char *mode),    (fd, mode),        is_real(fd))
BRIDGE(ssize_t, -1,    sendfile,   (int to, int from, void *offset, size_t size),
       (to, from, offset, size), is_real(to) && is_real(from))
BRIDGE(ssize_t, -1,    sendfile64, (int to, int from, void *offset, size_t size),
       (to, from, offset, size), is_real(to) && is_real(from))
BRIDGE(ssize_t, -1,    splice,     (int from, void *in, int to, void *out, size_t size, unsigned flags),
       (from, in, to, out, size, flags), is_real(to) && is_real(from))
BRIDGE(int,     -1,    sendmmsg,   (int fd, void *messages, unsigned count, int flags),
       (fd, messages, count, flags), is_real(fd))
BRIDGE(int,     -1,    recvmmsg,   (int fd, void *messages, unsigned count, int flags, void *timeout),
       (fd, messages, count, flags, timeout), is_real(fd))
BRIDGE(int,     errno, posix_spawn_file_actions_adddup2, (void *actions, int fd, int to),
       (actions, fd, to), is_real(fd))
/* clang-format on */

/* The child of a real vfork() would close descriptors in our tables, and not in our process. */
REPLACE(pid_t, vfork, void)
{
	return fork();
}
