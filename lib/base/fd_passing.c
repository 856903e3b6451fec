#include "base/fd_passing.h"

#include <stdalign.h>
#include <string.h>
#include <sys/socket.h>

#include "base/sys.h"
#include "base/util.h"

/* The control length leaves no room for a second descriptor, so the kernel closes any. */
struct fd_message {
	alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	struct iovec piece;
	struct msghdr message;
};

static struct cmsghdr *wrap(struct fd_message *passing, const void *bytes, size_t size)
{
	*passing = (struct fd_message){ .piece = { (void *)bytes, size },
					.message = { .msg_iov = &passing->piece,
						     .msg_iovlen = 1,
						     .msg_control = passing->control,
						     .msg_controllen = CMSG_LEN(sizeof(int)) } };
	return CMSG_FIRSTHDR(&passing->message);
}

int fd_send(int fd, const void *bytes, size_t size, int passed_fd)
{
	struct fd_message passing;
	struct cmsghdr *control = wrap(&passing, bytes, size);
	int result;

	*control = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(passed_fd)),
				     .cmsg_level = SOL_SOCKET,
				     .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(control), &passed_fd, sizeof(passed_fd));
	result = sys(sendmsg, fd, &passing.message, MSG_NOSIGNAL);
	return MIN(result, 0);
}

int fd_receive(int fd, void *bytes, size_t size)
{
	struct fd_message passing;
	struct cmsghdr *control = wrap(&passing, bytes, size);
	int passed_fd, length = sys(recvmsg, fd, &passing.message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);

	if (length < 0)
		return length;
	/* The kernel discards a descriptor that it has no free number for. */
	if (passing.message.msg_flags & MSG_CTRUNC && !passing.message.msg_controllen)
		return -EMFILE;
	if (control->cmsg_type != SCM_RIGHTS || control->cmsg_len != CMSG_LEN(sizeof(passed_fd)))
		return -EPROTO;
	memcpy(&passed_fd, CMSG_DATA(control), sizeof(passed_fd));
	if ((size_t)length == size)
		return passed_fd;
	sys(close, passed_fd);
	return -EPROTO;
}
