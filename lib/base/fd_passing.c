#include "base/fd_passing.h"

#include <assert.h>
#include <stdalign.h>
#include <string.h>
#include <sys/socket.h>

#include "base/sys.h"
#include "base/util.h"

/* The control length leaves no room for a further descriptor, so the kernel closes any. */
struct fd_message {
	alignas(struct cmsghdr) char control[CMSG_SPACE(FD_MAX_PASSED * sizeof(int))];
	struct iovec piece;
	struct msghdr message;
};

static struct cmsghdr *wrap(struct fd_message *passing, const void *bytes, size_t size,
			    unsigned count)
{
	assert(count > 0 && count <= FD_MAX_PASSED);
	*passing = (struct fd_message){ .piece = { (void *)bytes, size },
					.message = { .msg_iov = &passing->piece,
						     .msg_iovlen = 1,
						     .msg_control = passing->control,
						     .msg_controllen =
							     CMSG_LEN(count * sizeof(int)) } };
	return CMSG_FIRSTHDR(&passing->message);
}

int fd_send_many(int fd, const void *bytes, size_t size, const int *passed_fds, unsigned count)
{
	struct fd_message passing;
	struct cmsghdr *control = wrap(&passing, bytes, size, count);
	int result;

	*control = (struct cmsghdr){ .cmsg_len = CMSG_LEN(count * sizeof(int)),
				     .cmsg_level = SOL_SOCKET,
				     .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(control), passed_fds, count * sizeof(int));
	result = sys(sendmsg, fd, &passing.message, MSG_NOSIGNAL);
	return MIN(result, 0);
}

int fd_receive_many(int fd, void *bytes, size_t size, int *passed_fds, unsigned count)
{
	struct fd_message passing;
	struct cmsghdr *control = wrap(&passing, bytes, size, count);
	int length = sys(recvmsg, fd, &passing.message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
	unsigned received = 0;

	if (length < 0)
		return length;
	if (control->cmsg_type == SCM_RIGHTS)
		received = (control->cmsg_len - CMSG_LEN(0)) / sizeof(int);
	memcpy(passed_fds, CMSG_DATA(control), received * sizeof(int));
	if (received == count && (size_t)length == size)
		return 0;
	for (unsigned i = 0; i < received; i++)
		sys(close, passed_fds[i]);
	/* The kernel discards a descriptor that it has no free number for. */
	return received < count && passing.message.msg_flags & MSG_CTRUNC ? -EMFILE : -EPROTO;
}

int fd_send(int fd, const void *bytes, size_t size, int passed_fd)
{
	return fd_send_many(fd, bytes, size, &passed_fd, 1);
}

int fd_receive(int fd, void *bytes, size_t size)
{
	int passed_fd = -1, err = fd_receive_many(fd, bytes, size, &passed_fd, 1);

	return err ? err : passed_fd;
}

int fd_peek(int fd, void *bytes, size_t size, int *passed_fd)
{
	struct fd_message passing;
	struct cmsghdr *control = wrap(&passing, bytes, size, 1);
	int length = sys(recvmsg, fd, &passing.message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT | MSG_PEEK);

	*passed_fd = passing.message.msg_flags & MSG_CTRUNC ? -EMFILE : -EPROTO;
	if (control->cmsg_type == SCM_RIGHTS && control->cmsg_len == CMSG_LEN(sizeof(int)))
		memcpy(passed_fd, CMSG_DATA(control), sizeof(int));
	return length;
}
