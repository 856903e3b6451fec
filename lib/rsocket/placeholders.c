#include "rsocket/placeholders.h"

#include <fcntl.h>
#include <sys/eventfd.h>

enum { HIGH_NUMBERS_NEEDED = 8 };

static bool has_high_numbers(int fd, int floor)
{
	int high = sys(fcntl, fd, F_DUPFD_CLOEXEC, (long)floor + HIGH_NUMBERS_NEEDED);

	return high >= 0 && !sys(close, high);
}

void placeholders_open(struct placeholders *held)
{
	int floor = descriptor_floor(), fd = sys(eventfd2, 0, EFD_CLOEXEC);

	held->count = 0;
	if (fd < 0)
		return;
	descriptor_mark(fd);
	if (!has_high_numbers(fd, floor))
		floor = 0;
	while (fd >= 0 && fd < floor && held->count < DESCRIPTOR_HIGHEST_FLOOR) {
		held->fds[held->count++] = (short)fd;
		fd = sys(fcntl, fd, F_DUPFD_CLOEXEC, 0L);
	}
	descriptor_close(fd);
}

void placeholders_close(const struct placeholders *held)
{
	for (int i = 0; i < held->count; i++)
		descriptor_close(held->fds[i]);
}
