/* The calls that move data, and the errors that they report. */
#include <limits.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/un.h>

#include "base/sys.h"
#include "preload/replace.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/errors.h"
#include "preload/sockets/transfer.h"

/* Errors */

/* A Unix socket would raise SIGPIPE, where TCP first reports why the connection broke. */
static ssize_t report_error_first(int fd)
{
	if (!hint_get(fd) || !errors_read_failure(fd, &(struct label){ 0 }))
		return BY_LIBC;
	return -errors_take(fd) ?: BY_LIBC;
}

static ssize_t try_sending(int fd, const struct msghdr *message, int flags)
{
	ssize_t result = send_directly(fd, message, flags);

	return result == BY_LIBC ? report_error_first(fd) : result;
}

/* TCP ignores an address, and a Unix socket refuses one. */
static bool has_refused_address(int fd, ssize_t result)
{
	return result < 0 && errno == EISCONN && is_bridged(fd);
}

/* The calls */

/* libc makes this read, and sees only the data that is in the Unix socket. */
static ssize_t prepare_to_read(int fd)
{
	queue_announced_data(fd);
	return BY_LIBC;
}

#define ONE(buffer, size)                                                                          \
	(&(struct msghdr){ .msg_iov = &(struct iovec){ buffer, size }, .msg_iovlen = 1 })
#define MANY(pieces, count) (&(struct msghdr){ .msg_iov = (pieces), .msg_iovlen = (count) })

/* @attempt is tried before libc's call. @amount is 0 if a result of 0 is not the end of file. */
#define TRANSFER(name, parameters, arguments, amount, attempt)                                     \
	REPLACE(ssize_t, name, int fd, UNWRAP parameters)                                          \
	{                                                                                          \
		ssize_t result = attempt;                                                          \
                                                                                                   \
		result =                                                                           \
			result == BY_LIBC ? NEXT(name)(fd, UNWRAP arguments) : sys_return(result); \
		return errors_correct_result(fd, result, amount);                                  \
	}

/* The _FORTIFY_SOURCE variant of a call. If the buffer is too small, libc reports that. */
#define CHECKED(name, parameters, arguments)                                                       \
	REPLACE(ssize_t, __##name##_chk, int fd, void *buffer, size_t size,                        \
		size_t room UNWRAP parameters)                                                     \
	{                                                                                          \
		return size <= room                                                                \
			       ? replaced_##name(fd, buffer, size UNWRAP arguments)                \
			       : NEXT(__##name##_chk)(fd, buffer, size, room UNWRAP arguments);    \
	}

/*
 * A bridged Unix socket's peer can have a name, while TCP reports no sender. So the sender's name
 * is received into a buffer of ours, and then passed on only for sockets that are not bridged.
 */
static void pass_name_on(int fd, const struct msghdr *received, void *name, socklen_t *length)
{
	socklen_t found = received->msg_namelen;

	if (found == sizeof(struct sockaddr_un) && is_bridged(fd))
		found = 0;
	memcpy(name, received->msg_name, MIN(found, *length));
	*length = found;
}

/* clang-format off */
#define BUFFER void *buffer, size_t size
#define PIECES struct iovec *pieces, int count

TRANSFER(read,     (BUFFER),            (buffer, size), size,
	 receive_directly(fd, ONE(buffer, size), 0, true))
TRANSFER(readv,    (PIECES),            (pieces, count), count,
	 receive_directly(fd, MANY(pieces, count), 0, false))
TRANSFER(recv,     (BUFFER, int flags), (buffer, size, flags), size,
	 receive_directly(fd, ONE(buffer, size), flags, true))
TRANSFER(write,    (BUFFER),            (buffer, size), size,
	 try_sending(fd, ONE(buffer, size), 0))
TRANSFER(writev,   (PIECES),            (pieces, count), count,
	 try_sending(fd, MANY(pieces, count), 0))
TRANSFER(send,     (BUFFER, int flags), (buffer, size, flags), size,
	 try_sending(fd, ONE(buffer, size), flags))

/* These work on a socket if the offset is -1. */
TRANSFER(preadv2,     (PIECES, long at, int flags),    (pieces, count, at, flags), count,
	 prepare_to_read(fd))
TRANSFER(preadv64v2,  (PIECES, off64_t at, int flags), (pieces, count, at, flags), count,
	 prepare_to_read(fd))
TRANSFER(pwritev2,    (PIECES, long at, int flags),    (pieces, count, at, flags), count,
	 at == -1 ? report_error_first(fd) : BY_LIBC)
TRANSFER(pwritev64v2, (PIECES, off64_t at, int flags), (pieces, count, at, flags), count,
	 at == -1 ? report_error_first(fd) : BY_LIBC)

CHECKED(read, (),            ())
CHECKED(recv, (, int flags), (, flags))
/* clang-format on */

REPLACE(ssize_t, recvfrom, int fd, void *buffer, size_t size, int flags, void *name,
	socklen_t *length)
{
	bool wants_name = name && length && *length <= INT_MAX;
	struct msghdr *message = ONE(buffer, size);
	struct sockaddr_storage sender;
	ssize_t result;

	message->msg_name = wants_name ? &sender : NULL;
	message->msg_namelen = wants_name ? sizeof(sender) : 0;
	result = receive_directly(fd, message, flags, !wants_name);
	if (result != BY_LIBC)
		result = sys_return(result);
	else if (wants_name)
		result = NEXT(recvfrom)(fd, buffer, size, flags, &sender, &message->msg_namelen);
	else
		result = NEXT(recvfrom)(fd, buffer, size, flags, name, length);
	if (result >= 0 && wants_name)
		pass_name_on(fd, message, name, length);
	return errors_correct_result(fd, result, size);
}

CHECKED(recvfrom, (, int flags, void *name, socklen_t *length), (, flags, name, length))

REPLACE(ssize_t, recvmsg, int fd, struct msghdr *message, int flags)
{
	bool wants_name = message && message->msg_name && message->msg_namelen <= INT_MAX;
	struct msghdr copy, *used = wants_name ? &copy : message;
	struct sockaddr_storage sender;
	ssize_t result;

	if (wants_name) {
		copy = *message;
		copy.msg_name = &sender;
		copy.msg_namelen = sizeof(sender);
	}
	result = receive_directly(fd, used, flags, false);
	result = result == BY_LIBC ? NEXT(recvmsg)(fd, used, flags) : sys_return(result);
	if (result >= 0 && wants_name) {
		message->msg_controllen = copy.msg_controllen;
		message->msg_flags = copy.msg_flags;
		pass_name_on(fd, &copy, message->msg_name, &message->msg_namelen);
	}
	return errors_correct_result(fd, result, 1);
}

REPLACE(ssize_t, sendto, int fd, void *buffer, size_t size, int flags, void *name, socklen_t length)
{
	ssize_t result = try_sending(fd, ONE(buffer, size), flags);

	if (result != BY_LIBC)
		return sys_return(result);
	result = NEXT(sendto)(fd, buffer, size, flags, name, length);
	return has_refused_address(fd, result) ? NEXT(sendto)(fd, buffer, size, flags, NULL, 0)
					       : result;
}

REPLACE(ssize_t, sendmsg, int fd, const struct msghdr *message, int flags)
{
	ssize_t result = try_sending(fd, message, flags);

	if (result != BY_LIBC)
		return sys_return(result);
	result = NEXT(sendmsg)(fd, message, flags);
	return has_refused_address(fd, result)
		       ? NEXT(sendmsg)(fd, MANY(message->msg_iov, message->msg_iovlen), flags)
		       : result;
}

/* A call that moves @size bytes between two descriptors, either of which may be bridged. */
#define COPY(name, parameters, arguments)                                                          \
	REPLACE(ssize_t, name, UNWRAP parameters)                                                  \
	{                                                                                          \
		ssize_t result = report_error_first(to);                                           \
                                                                                                   \
		if (result != BY_LIBC)                                                             \
			return sys_return(result);                                                 \
		queue_announced_data(from);                                                        \
		return errors_correct_result(from, NEXT(name)(UNWRAP arguments), size);            \
	}

COPY(sendfile, (int to, int from, void *offset, size_t size), (to, from, offset, size))
COPY(sendfile64, (int to, int from, void *offset, size_t size), (to, from, offset, size))
COPY(splice, (int from, void *from_offset, int to, void *to_offset, size_t size, unsigned flags),
     (from, from_offset, to, to_offset, size, flags))

/* Some programs take a count of 0 from a readable socket for the end of the data. */
REPLACE(int, ioctl, int fd, unsigned long request, ...)
{
	va_list rest;
	int result;

	if ((unsigned)request == FIONREAD)
		queue_announced_data(fd);
	va_start(rest, request);
	result = NEXT(ioctl)(fd, request, va_arg(rest, void *));
	va_end(rest);
	return result;
}
