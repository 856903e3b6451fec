#include "preload/sockets/descriptors.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/descriptor.h"

enum { MAX_DESCRIPTORS = 1 << 20, SCAN_BATCH = 128 };

static _Atomic uint64_t hints[MAX_DESCRIPTORS];
static _Atomic int hint_limit; /* no higher number has had a hint */

/* gVisor has no SO_COOKIE. The inode's number serves too, but Linux is slower to give it. */
uint64_t socket_id(int fd)
{
	int saved_errno = errno;
	uint64_t id = 0;
	struct stat64 status;
	int err = sys(getsockopt, fd, SOL_SOCKET, SO_COOKIE, &id, &(socklen_t){ sizeof(id) });

	if (!id && err != -ENOTSOCK && !fstat64(fd, &status) && S_ISSOCK(status.st_mode))
		id = status.st_ino;
	errno = saved_errno;
	return id;
}

int option_get(int fd, int level, int name)
{
	int value = -1;

	sys(getsockopt, fd, level, name, &value, &(socklen_t){ sizeof(value) });
	return value;
}

void option_set(int fd, int level, int name, int value)
{
	sys(setsockopt, fd, level, name, &value, sizeof(value));
}

uint64_t hint_get(int fd)
{
	return fd >= 0 && fd < hint_limit ? hints[fd] : 0;
}

void hint_set(int fd, uint64_t id)
{
	int limit = hint_limit;

	if (fd < 0 || fd >= MAX_DESCRIPTORS || hint_get(fd) == id)
		return;
	hints[fd] = id;
	while (fd >= limit && !atomic_compare_exchange_weak(&hint_limit, &limit, fd + 1))
		continue;
}

void hints_clear(void)
{
	for (int fd = 0; fd < hint_limit; fd++)
		hint_set(fd, 0);
}

uint64_t hint_verify(int fd)
{
	uint64_t id = hint_get(fd);

	if (!id || id == socket_id(fd))
		return id;
	atomic_compare_exchange_strong(&hints[fd], &id, 0);
	return 0;
}

int hint_find(uint64_t id)
{
	for (int fd = 0; fd < hint_limit; fd++)
		if (hints[fd] == id && hint_verify(fd))
			return fd;
	return -1;
}

/* poll() is the faster, but newer architectures lack it. */
int poll_many_now(struct pollfd *fds, nfds_t count)
{
#ifdef SYS_poll
	return sys(poll, fds, count, 0);
#else
	return sys(ppoll, fds, count, &(struct timespec){ 0 }, NULL, 0L);
#endif
}

short poll_now(int fd, short events)
{
	struct pollfd one = { fd, events };

	poll_many_now(&one, 1);
	return one.revents;
}

/*
 * poll() finds the open ones many at a time, and works without /proc. It takes an O_PATH descriptor
 * for closed, so the numbers that follow an open one are also tried singly.
 */
void descriptors_each(unsigned first, unsigned last, void (*visit)(int fd, void *argument),
		      void *argument)
{
	struct pollfd batch[SCAN_BATCH];
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	last = MIN(last, MIN(MAX(limit.rlim_max, (rlim_t)FD_SETSIZE), (rlim_t)MAX_DESCRIPTORS));
	for (unsigned count, latest = first; first <= last; first += count) {
		count = MIN(last - first + 1,
			    MIN(MAX(limit.rlim_cur, (rlim_t)1), ARRAY_SIZE(batch)));
		for (unsigned i = 0; i < count; i++)
			batch[i] = (struct pollfd){ (int)(first + i) };
		poll_many_now(batch, count);
		for (unsigned i = 0, fd = first; i < count; i++, fd++) {
			if (batch[i].revents & POLLNVAL &&
			    (fd - latest > SCAN_BATCH || sys(fcntl, batch[i].fd, F_GETFD, 0L) < 0))
				continue;
			latest = fd;
			if (!descriptor_is_ours(batch[i].fd))
				visit(batch[i].fd, argument);
		}
	}
}

void descriptor_replace(int fd, int replacement)
{
	sys(dup3, replacement, fd, sys(fcntl, fd, F_GETFD, 0L) & FD_CLOEXEC ? O_CLOEXEC : 0);
}
