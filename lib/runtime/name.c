#include "runtime/name.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/sys.h"

enum { ACCEPTS_PER_TURN = 64 };

/* Bind or connect a new socket, by system call number. */
static int open_at(long call, const char *text)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, NAME_PREFIX "%s",
			      text);
	int err, fd = sys(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return fd;
	err = sys_result(
		syscall(call, fd, &address, offsetof(struct sockaddr_un, sun_path) + 1 + length));
	if (err)
		sys(close, fd);
	return err ? err : fd;
}

static void accept_calls(void *owner)
{
	struct name *name = owner;

	for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
		int fd = sys(accept4, name->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

		if (fd < 0) {
			/* Out of descriptors, most likely. The call stays queued. */
			if (fd != -EAGAIN)
				watch_rest(name->watch);
			return;
		}
		name->answer(name, fd);
	}
}

void name_answer_calls(struct name *name)
{
	accept_calls(name);
}

int name_hold(struct name *name, const char *text, void (*answer)(struct name *name, int fd))
{
	int err, fd = open_at(SYS_bind, text);

	if (fd < 0)
		return fd;
	err = sys(listen, fd, SOMAXCONN);
	if (err) {
		sys(close, fd);
		return err;
	}
	*name = (struct name){ .watch = watch_open(fd, accept_calls, name),
			       .fd = fd,
			       .answer = answer };
	return name->watch ? 0 : -ENOMEM;
}

void name_release(struct name *name)
{
	watch_close(name->watch);
	name->watch = NULL;
}

int name_call(const char *text)
{
	return open_at(SYS_connect, text);
}

uid_t name_peer_user(int fd)
{
	struct ucred peer = { .uid = (uid_t)-1 };

	sys(getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	return peer.uid;
}
