/* The calls that move data. */
#include "base/sys.h"
#include "preload/replace.h"
#include "preload/sockets/direct.h"

/* A call whose first parameter is the descriptor, and that rsockets have with an r in front. */
#define FORWARD(direction, name, parameters, arguments)                                            \
	REPLACE(ssize_t, name, int fd, UNWRAP parameters)                                          \
	{                                                                                          \
		return EITHER(fd, direction, r##name(twin, UNWRAP arguments),                      \
			      NEXT(name)(fd, UNWRAP arguments));                                   \
	}

/* What _FORTIFY_SOURCE makes of one. If the buffer is too small, libc is to say so. */
#define CHECKED(name, parameters, arguments)                                                       \
	REPLACE(ssize_t, __##name##_chk, int fd, void *buffer, size_t size,                        \
		size_t room UNWRAP parameters)                                                     \
	{                                                                                          \
		return size <= room                                                                \
			       ? replaced_##name(fd, buffer, size UNWRAP arguments)                \
			       : NEXT(__##name##_chk)(fd, buffer, size, room UNWRAP arguments);    \
	}

/* clang-format off */
#define BUFFER void *buffer, size_t size
#define NAME struct sockaddr *name

FORWARD(INWARD,  read,     (BUFFER),                               (buffer, size))
FORWARD(INWARD,  readv,    (const struct iovec *pieces, int count), (pieces, count))
FORWARD(INWARD,  recv,     (BUFFER, int flags),                    (buffer, size, flags))
FORWARD(INWARD,  recvfrom, (BUFFER, int flags, NAME, socklen_t *length),
	(buffer, size, flags, name, length))
FORWARD(INWARD,  recvmsg,  (struct msghdr *message, int flags),    (message, flags))
FORWARD(OUTWARD, write,    (BUFFER),                               (buffer, size))
FORWARD(OUTWARD, writev,   (const struct iovec *pieces, int count), (pieces, count))
FORWARD(OUTWARD, send,     (BUFFER, int flags),                    (buffer, size, flags))
FORWARD(OUTWARD, sendto,   (BUFFER, int flags, NAME, socklen_t length),
	(buffer, size, flags, name, length))

CHECKED(read,     (),                                     ())
CHECKED(recv,     (, int flags),                          (, flags))
CHECKED(recvfrom, (, int flags, NAME, socklen_t *length), (, flags, name, length))
/* clang-format on */

/* A descriptor that is passed to another process has to be one that works there. */
static int bridge_passed(const struct msghdr *given)
{
	struct msghdr message = given ? *given : (struct msghdr){ 0 };
	int fd, err = 0;

	for (struct cmsghdr *control = CMSG_FIRSTHDR(&message); control;
	     control = CMSG_NXTHDR(&message, control)) {
		if (control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t i = 0; !err && CMSG_LEN(i + sizeof(fd)) <= control->cmsg_len;
		     i += sizeof(fd)) {
			memcpy(&fd, CMSG_DATA(control) + i, sizeof(fd));
			err = direct_to_bridge(fd);
		}
	}
	return (int)sys_return(err);
}

REPLACE(ssize_t, sendmsg, int fd, const struct msghdr *message, int flags)
{
	return EITHER(fd, OUTWARD, rsendmsg(twin, message, flags),
		      bridge_passed(message) ? -1 : NEXT(sendmsg)(fd, message, flags));
}
