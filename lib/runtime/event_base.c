/*
 * libevent opens its descriptors itself, and they cannot be moved afterwards. So every free number
 * below our floor is filled for that moment, and it gets the ones above.
 */
#include "runtime/event_base.h"

#include <event2/event.h>
#include <fcntl.h>

#include "base/descriptor.h"

/* The program may use libevent too, so we change none of its global settings. */
static struct event_base *new_base(void)
{
	struct event_config *config = event_config_new();
	struct event_base *base;

	if (!config)
		return NULL;
	event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
	base = event_base_new_with_config(config);
	event_config_free(config);
	return base;
}

static int copy_from(int fd, int lowest)
{
	return sys(fcntl, fd, F_DUPFD_CLOEXEC, (long)lowest);
}

/* Find the numbers that the next descriptors from @floor on will get. */
static int find_free_numbers(int fds[EVENT_BASE_FDS], int any_fd, int floor)
{
	int err = 0;

	for (int i = 0; i < EVENT_BASE_FDS; i++) {
		fds[i] = copy_from(any_fd, floor);
		err = MIN(err, fds[i]);
	}
	for (int i = 0; i < EVENT_BASE_FDS; i++)
		descriptor_close(fds[i]);
	return err;
}

/* Returns how many it has put in @fillers. */
static int fill_below(int floor, int any_fd, int fillers[DESCRIPTOR_HIGHEST_FLOOR])
{
	int count = 0, fd;

	while ((fd = copy_from(any_fd, 0)) >= 0 && fd < floor && count < floor)
		fillers[count++] = fd;
	descriptor_close(fd);
	return count;
}

int event_base_open(struct event_base **base, int fds[EVENT_BASE_FDS], int any_fd)
{
	int fillers[DESCRIPTOR_HIGHEST_FLOOR], floor = descriptor_floor(), count;
	int err = find_free_numbers(fds, any_fd, floor);

	/* libevent ends the process if it cannot have its descriptors, so they must be there. */
	if (err) {
		floor = 0;
		err = find_free_numbers(fds, any_fd, floor);
	}
	if (err)
		return err;
	count = fill_below(floor, any_fd, fillers);
	*base = new_base();
	while (count--)
		descriptor_close(fillers[count]);
	for (int i = 0; *base && i < EVENT_BASE_FDS; i++)
		descriptor_mark(fds[i]);
	return *base ? 0 : -ENOMEM;
}
