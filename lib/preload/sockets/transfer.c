#include "preload/sockets/transfer.h"

#include <fcntl.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/sys.h"
#include "preload/replace.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/poll.h"
#include "preload/sockets/reads.h"

enum { PEEK_INTERVAL_MS = 1 };

static bool is_connected(const struct bridge *bridge)
{
	return bridge && is_connection(bridge) && !bridge->filler;
}

/* A buffer that is plainly invalid is left to the kernel, which gives the right error. */
static bool has_buffer(const struct msghdr *message)
{
	return message->msg_iovlen && message->msg_iovlen <= IOV_MAX && message->msg_iov &&
	       message->msg_iov->iov_base;
}

size_t message_size(const struct msghdr *message)
{
	size_t size = 0;

	for (size_t i = 0; i < message->msg_iovlen; i++)
		size += message->msg_iov[i].iov_len;
	return size;
}

/* Receiving */

static bool has_room(const struct msghdr *message)
{
	return has_buffer(message) && message->msg_iov->iov_len;
}

void queue_announced_data(int fd)
{
	uint64_t id = reads_guess_id(fd);
	struct bridge *bridge;

	if (!id || !bridges_enter_for_data())
		return;
	bridge = bridge_find(id);
	if (bridge)
		bridge->read_streak = 0;
	if (bridge && bridge->is_announced)
		bridge->poll(bridge);
	bridges_unlock();
}

/* This may wait, and the bridge may be destroyed meanwhile. */
static ssize_t receive_locked(struct bridge *bridge, int fd, struct msghdr *message, int flags)
{
	struct msghdr plain = { .msg_iov = message->msg_iov, .msg_iovlen = message->msg_iovlen };
	ssize_t size = 0;
	bool is_blocking;

	if (!bridge->is_announced && poll_now(fd, POLLIN)) {
		reads_report(bridge, fd);
		return BY_LIBC;
	}
	if (hint_verify(fd) != bridge->by_id.key)
		return BY_LIBC;
	if (has_room(message) && !(flags & ~(MSG_DONTWAIT | MSG_CMSG_CLOEXEC)))
		size = rrecvmsg(bridge->rsocket, &plain, 0);
	is_blocking = size <= 0 && has_room(message) &&
		      !(flags & MSG_DONTWAIT || sys(fcntl, fd, F_GETFL, 0L) & O_NONBLOCK);
	if (is_blocking)
		reads_report_wait();
	reads_report(bridge, fd);
	/* If announced data may be left, queue it: the next read might bypass libc. */
	if (size > 0 && (size_t)size < message->msg_iov->iov_len)
		bridge->is_announced = false;
	if (bridge->is_announced)
		bridge->poll(bridge);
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

	if (flags & MSG_WAITALL || !has_room(message))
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
	size_t size = message_size(message);
	ssize_t done = 0, part;

	queue_announced_data(fd);
	do {
		part = NEXT_LIKE(recv, recv)(fd, sink, MIN(size - done, sizeof(sink)), flags);
		done += MAX(part, (ssize_t)0);
	} while (part == sizeof(sink) && (size_t)done < size &&
		 (flags & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL);
	message->msg_namelen = message->msg_controllen = message->msg_flags = 0;
	return done || part >= 0 ? done : -errno;
}

/* A Unix socket ignores MSG_WAITALL when it peeks, and has no way to wait for more data. */
static ssize_t peek_at_all(int fd, struct msghdr *message, int flags)
{
	struct timeval limit = { 0 };
	uint64_t start_ns = clock_now_ns(), limit_ns;
	bool waits = !(flags & MSG_DONTWAIT || sys(fcntl, fd, F_GETFL, 0L) & O_NONBLOCK);

	getsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, &(socklen_t){ sizeof(limit) });
	limit_ns = limit.tv_sec * NS_PER_S + limit.tv_usec * NS_PER_US;
	queue_announced_data(fd);
	for (;;) {
		ssize_t size = NEXT_LIKE(recvmsg, recvmsg)(fd, message, flags);

		if (size <= 0 || !waits || (size_t)size == message_size(message))
			return size < 0 ? -errno : size;
		waits = !poll(&(struct pollfd){ fd, POLLRDHUP }, 1, PEEK_INTERVAL_MS) &&
			(!limit_ns || clock_now_ns() - start_ns < limit_ns);
	}
}

ssize_t receive_directly(int fd, struct msghdr *message, int flags, bool is_plain)
{
	uint64_t id = reads_guess_id(fd);
	struct bridge *bridge;
	ssize_t result;

	/* A Unix socket would ignore this flag, and return data. */
	if (flags & MSG_ERRQUEUE && is_bridged(fd))
		return -EAGAIN;
	if (flags & MSG_TRUNC && message && message->msg_iov && is_bridged(fd))
		return discard(fd, message, flags);
	if (flags & MSG_PEEK && flags & MSG_WAITALL && message && is_bridged(fd))
		return peek_at_all(fd, message, flags);
	if (!id || !message)
		return BY_LIBC;
	pthread_testcancel();
	result = reads_need_report(id) ? BY_LIBC : receive_queued(fd, message, flags, is_plain);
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
	size = rwritev(bridge->rsocket, message->msg_iov, (int)message->msg_iovlen);
	if (size < 0 && errno != EAGAIN)
		bridge->serve(bridge);
	return size > 0 ? send_rest(fd, id, message, size, MSG_DONTWAIT) : 0;
}

ssize_t send_directly(int fd, const struct msghdr *message, int flags)
{
	uint64_t id = hint_get(fd);
	struct bridge *bridge;
	size_t done = 0;

	if (flags & MSG_OOB && is_bridged(fd))
		return -EOPNOTSUPP;
	if (id)
		pthread_testcancel();
	bridge = bridge_enter(fd);
	if (bridge) {
		if (message && has_buffer(message) && !message->msg_controllen)
			done = send_locked(bridge, fd, message);
		bridges_unlock();
	}
	return done ? (ssize_t)send_rest(fd, id, message, done, flags) : BY_LIBC;
}
