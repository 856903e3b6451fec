/* recvmmsg() and sendmmsg(). Where this file calls recvmsg() or sendmsg(), data.c replaces them. */
#include <sys/uio.h>

#include "preload/replace.h"
#include "preload/sockets/errors.h"
#include "preload/sockets/transfer.h"

/* Receiving */

static int receive_one(int fd, struct mmsghdr *message, int flags)
{
	ssize_t size = recvmsg(fd, &message->msg_hdr, flags & ~MSG_WAITFORONE);

	if (size < 0)
		return -1;
	message->msg_len = size;
	return 1;
}

/* TCP reports no sender's address, so the Unix socket is given no room for one. */
static int receive_many(int fd, struct mmsghdr *messages, unsigned count, int flags, void *timeout)
{
	socklen_t name_lengths[UIO_MAXIOV];
	int result;

	for (unsigned i = 0; i < count; i++) {
		name_lengths[i] = messages[i].msg_hdr.msg_namelen;
		messages[i].msg_hdr.msg_namelen = 0;
	}
	result = NEXT_LIKE(recvmmsg, recvmmsg)(fd, messages, count, flags, timeout);
	for (unsigned i = 0; i < count; i++) {
		struct msghdr *message = &messages[i].msg_hdr;

		message->msg_namelen = message->msg_name && (int)i < result ? 0 : name_lengths[i];
	}
	return result;
}

REPLACE(int, recvmmsg, int fd, struct mmsghdr *messages, unsigned count, int flags, void *timeout)
{
	int result, with_data;

	if (!messages || !count || !is_bridged(fd))
		return NEXT(recvmmsg)(fd, messages, count, flags, timeout);
	/* A Unix socket does not treat these flags as TCP does. */
	if (flags & (MSG_ERRQUEUE | MSG_TRUNC) || (flags & MSG_PEEK && flags & MSG_WAITALL))
		return receive_one(fd, messages, flags);
	queue_announced_data(fd);
	result = receive_many(fd, messages, MIN(count, UIO_MAXIOV), flags, timeout);

	/*
	 * The messages after the end of the data are empty. If that end is really an error, return
	 * only the messages with data, and leave the error to the next call.
	 */
	for (with_data = result; with_data > 0 && !messages[with_data - 1].msg_len;)
		with_data--;
	if (with_data < result && errors_find_hidden(fd))
		result = with_data;
	return (int)errors_correct_result(fd, result, count);
}

/* Sending */

/* As on Linux, the call ends after a message that is sent only in part. */
REPLACE(int, sendmmsg, int fd, struct mmsghdr *messages, unsigned count, int flags)
{
	int sent = 0;

	if (!messages || !is_bridged(fd))
		return NEXT(sendmmsg)(fd, messages, count, flags);
	for (struct mmsghdr *next = messages; next < messages + MIN(count, UIO_MAXIOV); next++) {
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
