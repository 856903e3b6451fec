/* recvmmsg() and sendmmsg(). Their calls of recvmsg() and sendmsg() go to those of data.c. */
#include "base/sys.h"
#include "preload/replace.h"
#include "preload/sockets/errors.h"
#include "preload/sockets/transfer.h"

/* Linux takes no more in one call. */
enum { MAX_MESSAGES = 1024 };

/* Receiving */

static int receive_one(int fd, struct mmsghdr *message, int flags)
{
	ssize_t size = recvmsg(fd, &message->msg_hdr, flags & ~MSG_WAITFORONE);

	if (size < 0)
		return -1;
	message->msg_len = size;
	return 1;
}

/* TCP reports no sender, so the Unix socket is not shown the buffers for one. */
static int receive_many(int fd, struct mmsghdr *messages, unsigned count, int flags, void *timeout)
{
	void *names[MAX_MESSAGES];
	int result;

	for (unsigned i = 0; i < count; i++) {
		names[i] = messages[i].msg_hdr.msg_name;
		messages[i].msg_hdr.msg_name = NULL;
	}
	result = NEXT_LIKE(recvmmsg, recvmmsg)(fd, messages, count, flags, timeout);
	for (unsigned i = 0; i < count; i++) {
		messages[i].msg_hdr.msg_name = names[i];
		if (names[i] && (int)i < result)
			messages[i].msg_hdr.msg_namelen = 0;
	}
	return result;
}

/*
 * At the end of the data, each further message has a length of 0. That end may really be an error,
 * which a call that has received data cannot report. So such a call leaves the end to the next one.
 */
static int with_true_end(int fd, const struct mmsghdr *messages, int result)
{
	if (result < 0)
		return (int)sys_return(-errors_after_read(fd, errno));
	for (int count = result; count > 0; count--)
		if (messages[count - 1].msg_len)
			return count;
	return (int)sys_return(-errors_after_read(fd, 0) ?: result);
}

REPLACE(int, recvmmsg, int fd, struct mmsghdr *messages, unsigned count, int flags, void *timeout)
{
	if (!messages || !count || !is_bridged(fd))
		return NEXT(recvmmsg)(fd, messages, count, flags, timeout);
	/* A Unix socket does not treat these flags as TCP does. */
	if (flags & (MSG_ERRQUEUE | MSG_TRUNC | MSG_PEEK))
		return receive_one(fd, messages, flags);
	queue_announced_data(fd);
	return with_true_end(fd, messages,
			     receive_many(fd, messages, MIN(count, MAX_MESSAGES), flags, timeout));
}

/* Sending */

/* As on Linux, a message that is sent only in part is the last. */
REPLACE(int, sendmmsg, int fd, struct mmsghdr *messages, unsigned count, int flags)
{
	int sent = 0;

	if (!messages || !is_bridged(fd))
		return NEXT(sendmmsg)(fd, messages, count, flags);
	for (struct mmsghdr *next = messages; next < messages + MIN(count, MAX_MESSAGES); next++) {
		ssize_t size = sendmsg(fd, &next->msg_hdr, flags);

		if (size < 0)
			return sent ?: -1;
		next->msg_len = size;
		sent++;
		if ((size_t)size < message_size(&next->msg_hdr))
			break;
	}
	return sent;
}
