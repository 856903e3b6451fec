/* The calls that ask about a socket, or change its options. */
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/ioctl.h>

#include "base/sys.h"
#include "preload/replace.h"
#include "preload/sockets/direct.h"
#include "preload/sockets/label.h"

REPLACE(int, getsockname, int fd, struct sockaddr *address, socklen_t *size)
{
	struct label label;

	if (label_read(fd, &label))
		return (int)sys_return(label_give(&label.local, address, size));
	return EITHER(fd, OUTWARD, rgetsockname(twin, address, size),
		      NEXT(getsockname)(fd, address, size));
}

REPLACE(int, getpeername, int fd, struct sockaddr *address, socklen_t *size)
{
	struct label label;

	if (label_read(fd, &label))
		return (int)sys_return(label_give(&label.remote, address, size));
	return EITHER(fd, OUTWARD, rgetpeername(twin, address, size),
		      NEXT(getpeername)(fd, address, size));
}

/* The options of TCP and IP mean nothing to a bridge, and are taken without effect. */
REPLACE(int, setsockopt, int fd, int level, int name, const void *value, socklen_t size)
{
	int result = NEXT(setsockopt)(fd, level, name, value, size);

	if (!result)
		EITHER(fd, OUTWARD, rsetsockopt(twin, level, name, value, size), 0);
	return result && level != SOL_SOCKET && label_read(fd, &(struct label){ 0 }) ? 0 : result;
}

/* What a Unix socket would say differently from TCP; else -1. */
static int labelled_option(const struct label *label, int level, int name)
{
	if (level != SOL_SOCKET)
		return 0;
	if (name == SO_DOMAIN || name == SO_PROTOCOL)
		return name == SO_DOMAIN ? label->local.sin6_family : IPPROTO_TCP;
	return name == SO_ACCEPTCONN ? label->is_listener : -1;
}

REPLACE(int, getsockopt, int fd, int level, int name, void *value, socklen_t *size)
{
	struct label label;
	int number =
		value && size && label_read(fd, &label) ? labelled_option(&label, level, name) : -1;

	if (number >= 0) {
		memcpy(memset(value, 0, *size), &number, MIN(*size, sizeof(number)));
		return 0;
	}
	if (level == SOL_SOCKET && (name == SO_ERROR || name == SO_ACCEPTCONN))
		return EITHER(fd, OUTWARD, rgetsockopt(twin, level, name, value, size),
			      NEXT(getsockopt)(fd, level, name, value, size));
	return NEXT(getsockopt)(fd, level, name, value, size);
}

/* Whatever the command, its argument fits a pointer. */
#define LAST_ARGUMENT(after)                                                                       \
	__extension__({                                                                            \
		va_list rest;                                                                      \
		void *last;                                                                        \
		va_start(rest, after);                                                             \
		last = va_arg(rest, void *);                                                       \
		va_end(rest);                                                                      \
		last;                                                                              \
	})

static int control(int (*next)(int fd, int command, ...), int fd, int command, void *argument)
{
	int result = command == F_DUPFD || command == F_DUPFD_CLOEXEC ? direct_to_bridge(fd) : 0;

	if (result)
		return (int)sys_return(result);
	result = next(fd, command, argument);
	if (!result && command == F_SETFL)
		EITHER(fd, OUTWARD, direct_copy_flags(fd, twin), 0);
	return result;
}

REPLACE(int, fcntl, int fd, int command, ...)
{
	return control(NEXT(fcntl), fd, command, LAST_ARGUMENT(command));
}

REPLACE(int, fcntl64, int fd, int command, ...)
{
	return control(NEXT(fcntl64), fd, command, LAST_ARGUMENT(command));
}

static int count_unread(int twin, int *count)
{
	ssize_t unread = rrecv(twin, NULL, INT_MAX, MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT);

	*count = (int)MAX(unread, 0);
	return 0;
}

REPLACE(int, ioctl, int fd, unsigned long request, ...)
{
	void *argument = LAST_ARGUMENT(request);
	int result = NEXT(ioctl)(fd, request, argument);

	if (!result && request == FIONBIO)
		EITHER(fd, OUTWARD, direct_copy_flags(fd, twin), 0);
	if (!result && request == FIONREAD)
		EITHER(fd, OUTWARD, count_unread(twin, argument), 0);
	return result;
}
