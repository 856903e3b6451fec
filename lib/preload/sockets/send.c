/* Writing to a bridged socket. */
#include <pthread.h>

#include "preload/replace.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/transfer.h"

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
	struct label label;
	size_t done = 0;

	if (flags & MSG_OOB && label_read(fd, &label))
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
