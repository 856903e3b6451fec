#include "base/descriptor.h"

#include <fcntl.h>
#include <sys/resource.h>

enum {
	/*
	 * The mark is the file's signal for O_ASYNC, which has no effect without that flag. The C
	 * library reserves this signal, so no program chooses it.
	 */
	MARK = 33,
};

int descriptor_floor(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return (int)MIN(limit.rlim_cur / 2, (rlim_t)DESCRIPTOR_HIGHEST_FLOOR);
}

void descriptor_mark(int fd)
{
	sys(fcntl, fd, F_SETSIG, (long)MARK);
}

int descriptor_move_up(int fd)
{
	int floor = descriptor_floor();
	int moved = fd >= 0 && fd < floor ? sys(fcntl, fd, F_DUPFD_CLOEXEC, (long)floor) : -1;

	if (moved < 0)
		return fd;
	sys(close, fd);
	return moved;
}

int descriptor_adopt(int fd)
{
	if (fd >= 0)
		descriptor_mark(fd);
	return descriptor_move_up(fd);
}

bool descriptor_is_ours(int fd)
{
	return fd >= 0 && sys(fcntl, fd, F_GETSIG, 0L) == MARK;
}

void descriptor_close(int fd)
{
	if (descriptor_is_ours(fd))
		sys(close, fd);
}
