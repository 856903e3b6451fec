/*
 * The calls that move data. While nothing is queued in a bridge's Unix socket, its owner can use
 * the rsocket directly without reordering anything. In every other case the call is libc's.
 */
#include <fcntl.h>
#include <limits.h>

#include "base/sys.h"
#include "preload/replace.h"
#include "preload/sockets/connection.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/options.h"
#include "preload/sockets/poll.h"

/* What an attempt returns, in place of a count of bytes or -errno, if libc is to make the call. */
enum { BY_LIBC = INT_MIN };

static bool is_connected(const struct bridge *bridge)
{
	return bridge && !bridge->label.is_listener && !bridge->filler;
}

/* A bad buffer is left to the kernel, as far as we can tell that it is one. */
static bool has_buffer(const struct msghdr *message)
{
	return message->msg_iovlen && message->msg_iovlen <= IOV_MAX && message->msg_iov &&
	       message->msg_iov->iov_base;
}

/* Receiving */

/* This may wait, and the bridge may be destroyed meanwhile. */
static ssize_t receive_locked(struct bridge *bridge, int fd, struct msghdr *message, int flags)
{
	struct msghdr plain = { .msg_iov = message->msg_iov, .msg_iovlen = message->msg_iovlen };
	ssize_t size = 0;
	bool is_blocking;

	if (poll_now(fd, POLLIN)) {
		polling_note_read(bridge, false);
		return BY_LIBC;
	}
	if (hint_verify(fd) != bridge->by_id.key || !has_buffer(message) ||
	    !message->msg_iov->iov_len)
		return BY_LIBC;
	if (!(flags & ~(MSG_DONTWAIT | MSG_CMSG_CLOEXEC)))
		size = rrecvmsg(bridge->rsocket, &plain, 0);
	is_blocking = !(flags & MSG_DONTWAIT || sys(fcntl, fd, F_GETFL, 0L) & O_NONBLOCK);
	polling_note_read(bridge, is_blocking);
	if (size <= 0)
		return is_blocking && polling_await_readable(fd) ? -EINTR : BY_LIBC;
	message->msg_namelen = message->msg_controllen = message->msg_flags = 0;
	return size;
}

/*
 * After poll() or epoll_wait() the data is queued, and can be read without the lock. This is the
 * call that the program asked for, so it is right even if @fd is some other socket by now.
 */
static ssize_t receive_queued(int fd, struct msghdr *message, int flags, bool is_plain)
{
	int saved_errno = errno;
	ssize_t size;

	if (flags & MSG_WAITALL || !has_buffer(message) || !message->msg_iov->iov_len)
		return BY_LIBC;
	if (is_plain)
		size = sys(recvfrom, fd, message->msg_iov->iov_base, message->msg_iov->iov_len,
			   flags | MSG_DONTWAIT, NULL, NULL);
	else
		size = sys(recvmsg, fd, message, flags | MSG_DONTWAIT);
	errno = saved_errno;
	return size == -EAGAIN || size == -ENOTSOCK ? BY_LIBC : size;
}

/* With MSG_TRUNC, TCP discards the data and leaves the buffer alone. */
static ssize_t discard(int fd, struct msghdr *message, int flags)
{
	static char sink[64 << 10];
	size_t size = 0;
	ssize_t done = 0, part;

	for (size_t i = 0; i < message->msg_iovlen; i++)
		size += message->msg_iov[i].iov_len;
	do {
		part = NEXT_LIKE(recv, recv)(fd, sink, MIN(size - done, sizeof(sink)), flags);
		done += MAX(part, (ssize_t)0);
	} while (part == sizeof(sink) && (flags & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL);
	message->msg_namelen = message->msg_controllen = message->msg_flags = 0;
	return done || part >= 0 ? done : -errno;
}

/* A plain call has one buffer and asks for nothing but data, so it needs no recvmsg(). */
static ssize_t receive_directly(int fd, struct msghdr *message, int flags, bool is_plain)
{
	uint64_t id = polling_is_reader() ? hint_get(fd) : hint_verify(fd);
	struct bridge *bridge;
	ssize_t result;

	/* A Unix socket would ignore this flag, and return data. */
	if (flags & MSG_ERRQUEUE && label_read(fd, &(struct label){ 0 }))
		return -EAGAIN;
	if (flags & MSG_TRUNC && message && message->msg_iov &&
	    label_read(fd, &(struct label){ 0 }))
		return discard(fd, message, flags);
	if (!id || !message)
		return BY_LIBC;
	result = polling_wants_note(id) ? BY_LIBC : receive_queued(fd, message, flags, is_plain);
	if (result != BY_LIBC || !bridges_enter_for_data())
		return result;
	bridge = bridge_find(id);
	if (!bridge)
		hint_verify(fd);
	else if (is_connected(bridge))
		result = receive_locked(bridge, fd, message, flags);
	else if (bridge->label.is_listener && hint_verify(fd))
		result = -ENOTCONN;
	bridges_unlock();
	return result;
}

/* Returns the errno of a broken connection that the Unix socket cannot report, or 0. */
static int take_hidden_error(int fd, const struct label *ours)
{
	uint64_t id = hint_verify(fd);

	if (!id || !ours->looks_like_end)
		return 0;
	/* TCP reports an error once, and without a hint we do not get here again. */
	for (int copy = fd; copy >= 0; copy = hint_find(id))
		hint_set(copy, 0);
	return ours->error;
}

/* Put the reason why a connection broke in place of what the Unix socket has reported. */
static ssize_t with_true_error(int fd, ssize_t result, size_t size)
{
	struct label ours;

	if (result > 0 || !size || !hint_get(fd))
		return result;
	if (result < 0)
		return sys_return(-label_true_error(fd, errno));
	return label_read_peer(fd, &ours) ? sys_return(-take_hidden_error(fd, &ours)) : 0;
}

/* Sending */

/*
 * Write what follows the first @done bytes to the Unix socket @id, for as long as no other thread
 * closes @fd. Returns the new total.
 */
static size_t send_rest(int fd, uint64_t id, const struct msghdr *message, size_t done, int flags)
{
	size_t start = 0;

	for (size_t i = 0; i < message->msg_iovlen && start <= done; i++) {
		const struct iovec *piece = &message->msg_iov[i];
		size_t offset = done - start;

		if (offset < piece->iov_len && socket_id(fd) == id)
			done += MAX(NEXT_LIKE(send, send)(fd, (char *)piece->iov_base + offset,
							  piece->iov_len - offset,
							  flags | MSG_NOSIGNAL),
				    (ssize_t)0);
		start += piece->iov_len;
	}
	return done;
}

static bool is_queue_empty(const struct bridge *bridge)
{
	return is_connected(bridge) && !poll_now(bridge->end, POLLIN);
}

/* What the rsocket cannot take is queued under the same lock, so no thread's data gets between. */
static size_t send_locked(struct bridge *bridge, int fd, const struct msghdr *message)
{
	uint64_t id = bridge->by_id.key;
	ssize_t size;

	if (!is_queue_empty(bridge)) {
		bridge->serve(bridge);
		if (!is_queue_empty(bridge_find(id)))
			return 0;
	}
	size = connection_send(bridge, message->msg_iov, message->msg_iovlen);
	if (size < 0 && size != -EAGAIN)
		bridge->serve(bridge);
	return size > 0 ? send_rest(fd, id, message, size, MSG_DONTWAIT) : 0;
}

/* A Unix socket would raise SIGPIPE, where TCP first reports why the connection broke. */
static ssize_t report_error_first(int fd)
{
	struct label ours;
	int error;

	if (!hint_get(fd) || !label_read_peer(fd, &ours))
		return BY_LIBC;
	error = label_true_error(fd, option_get(fd, SOL_SOCKET, SO_ERROR));
	if (!error)
		error = take_hidden_error(fd, &ours);
	return error ? -error : BY_LIBC;
}

static ssize_t send_directly(int fd, const struct msghdr *message, int flags)
{
	uint64_t id = hint_get(fd);
	struct bridge *bridge;
	struct label label;
	size_t done = 0;

	if (flags & MSG_OOB && label_read(fd, &label))
		return -EOPNOTSUPP;
	bridge = bridge_enter(fd);
	if (bridge) {
		if (message && has_buffer(message) && !message->msg_controllen)
			done = send_locked(bridge, fd, message);
		bridges_unlock();
	}
	return done ? (ssize_t)send_rest(fd, id, message, done, flags) : report_error_first(fd);
}

/* TCP ignores an address, and a Unix socket refuses one. */
static bool has_refused_address(int fd, ssize_t result)
{
	return result < 0 && errno == EISCONN && label_read(fd, &(struct label){ 0 });
}

/* The calls */

#define ONE(buffer, size)                                                                          \
	(&(struct msghdr){ .msg_iov = &(struct iovec){ buffer, size }, .msg_iovlen = 1 })
#define MANY(pieces, count) (&(struct msghdr){ .msg_iov = (pieces), .msg_iovlen = (count) })

/* @attempt is tried before libc's call. @amount is 0 if the call is for no data. */
#define TRANSFER(name, parameters, arguments, amount, attempt)                                     \
	REPLACE(ssize_t, name, int fd, UNWRAP parameters)                                          \
	{                                                                                          \
		ssize_t result = attempt;                                                          \
                                                                                                   \
		result =                                                                           \
			result == BY_LIBC ? NEXT(name)(fd, UNWRAP arguments) : sys_return(result); \
		return with_true_error(fd, result, amount);                                        \
	}

/* What _FORTIFY_SOURCE makes of a call. If the buffer is too small, libc is to say so. */
#define CHECKED(name, parameters, arguments)                                                       \
	REPLACE(ssize_t, __##name##_chk, int fd, void *buffer, size_t size,                        \
		size_t room UNWRAP parameters)                                                     \
	{                                                                                          \
		return size <= room                                                                \
			       ? replaced_##name(fd, buffer, size UNWRAP arguments)                \
			       : NEXT(__##name##_chk)(fd, buffer, size, room UNWRAP arguments);    \
	}

static ssize_t receive_from(int fd, struct msghdr *message, int flags, void *name,
			    socklen_t *length)
{
	ssize_t result;

	message->msg_name = length ? name : NULL;
	message->msg_namelen = message->msg_name ? *length : 0;
	result = receive_directly(fd, message, flags, !message->msg_name);
	if (result >= 0 && name && length)
		*length = message->msg_namelen;
	return result;
}

/* clang-format off */
#define BUFFER void *buffer, size_t size
#define PIECES struct iovec *pieces, int count
#define FILE_PART int file, void *offset, size_t size

TRANSFER(read,     (BUFFER),            (buffer, size), size,
	 receive_directly(fd, ONE(buffer, size), 0, true))
TRANSFER(readv,    (PIECES),            (pieces, count), count,
	 receive_directly(fd, MANY(pieces, count), 0, false))
TRANSFER(recv,     (BUFFER, int flags), (buffer, size, flags), size,
	 receive_directly(fd, ONE(buffer, size), flags, true))
TRANSFER(recvfrom, (BUFFER, int flags, void *name, socklen_t *length),
	 (buffer, size, flags, name, length), size,
	 receive_from(fd, ONE(buffer, size), flags, name, length))
TRANSFER(recvmsg,  (struct msghdr *message, int flags), (message, flags), 1,
	 receive_directly(fd, message, flags, false))
TRANSFER(write,    (BUFFER),            (buffer, size), size,
	 send_directly(fd, ONE(buffer, size), 0))
TRANSFER(writev,   (PIECES),            (pieces, count), count,
	 send_directly(fd, MANY(pieces, count), 0))
TRANSFER(send,     (BUFFER, int flags), (buffer, size, flags), size,
	 send_directly(fd, ONE(buffer, size), flags))
TRANSFER(sendfile,   (FILE_PART), (file, offset, size), 0, report_error_first(fd))
TRANSFER(sendfile64, (FILE_PART), (file, offset, size), 0, report_error_first(fd))

CHECKED(read,     (),                                           ())
CHECKED(recv,     (, int flags),                                (, flags))
CHECKED(recvfrom, (, int flags, void *name, socklen_t *length), (, flags, name, length))
/* clang-format on */

REPLACE(ssize_t, sendto, int fd, void *buffer, size_t size, int flags, void *name, socklen_t length)
{
	ssize_t result = send_directly(fd, ONE(buffer, size), flags);

	if (result != BY_LIBC)
		return sys_return(result);
	result = NEXT(sendto)(fd, buffer, size, flags, name, length);
	return has_refused_address(fd, result) ? NEXT(sendto)(fd, buffer, size, flags, NULL, 0)
					       : result;
}

REPLACE(ssize_t, sendmsg, int fd, const struct msghdr *message, int flags)
{
	ssize_t result = send_directly(fd, message, flags);

	if (result != BY_LIBC)
		return sys_return(result);
	result = NEXT(sendmsg)(fd, message, flags);
	return has_refused_address(fd, result)
		       ? NEXT(sendmsg)(fd, MANY(message->msg_iov, message->msg_iovlen), flags)
		       : result;
}
