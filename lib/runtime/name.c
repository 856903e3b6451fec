#include "runtime/name.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/un.h>

#include "base/descriptor.h"
#include "base/log.h"

enum { ACCEPTS_PER_TURN = 64 };

struct name_text name_format(const char *format, ...)
{
	struct name_text name;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(name.text, sizeof(name.text), format, arguments);
	va_end(arguments);
	return name;
}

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

static void accept_waiting(void *owner)
{
	struct name *name = owner;
	int fd = 0;

	for (int i = 0; i < ACCEPTS_PER_TURN && fd >= 0; i++) {
		fd = sys_own(accept4, name->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
		if (fd >= 0)
			name->answer(name, descriptor_adopt(fd));
	}
	if (fd >= 0 || fd == -EAGAIN)
		return;
	/* The connection stays queued, and is answered when the shortage is over. */
	if (!name->has_warned)
		log_warn("cannot answer another process for now: %s", error_text(fd));
	name->has_warned = true;
	watch_rest(name->watch);
}

void name_accept(struct name *name)
{
	accept_waiting(name);
}

int name_share(struct name *name, int fd, void (*answer)(struct name *name, int fd))
{
	struct watch *watch = watch_open(control_shard, fd, accept_waiting, name);

	if (!watch)
		return -ENOMEM;
	name_release(name);
	*name = (struct name){ .watch = watch, .fd = fd, .answer = answer };
	return 0;
}

int name_hold(struct name *name, const char *text, void (*answer)(struct name *name, int fd))
{
	int err, fd = descriptor_adopt(open_at(SYS_bind, text));

	if (fd < 0)
		return fd;
	err = sys(listen, fd, SOMAXCONN);
	if (err) {
		descriptor_close(fd);
		return err;
	}
	*name = (struct name){ 0 };
	return name_share(name, fd, answer);
}

void name_release(struct name *name)
{
	watch_close(name->watch);
	name->watch = NULL;
}

int name_connect(const char *text)
{
	return open_at(SYS_connect, text);
}

struct ucred name_peer(int fd)
{
	struct ucred peer = { .uid = (uid_t)-1 };

	sys(getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	return peer;
}
