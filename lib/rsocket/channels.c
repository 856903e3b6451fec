#include "rsocket/channels.h"

#include <fcntl.h>
#include <sys/eventfd.h>

#include "base/descriptor.h"
#include "rsocket/socket.h"

enum { MAX_PLACEHOLDERS = 512, HIGH_NUMBERS_NEEDED = 8 };

/* Descriptors that briefly occupy the free low numbers, so that the kernel hands out a high one. */
struct placeholders {
	int count;
	short fds[MAX_PLACEHOLDERS]; /* they are below descriptor_floor() */
};

static bool has_high_numbers(int fd, int floor)
{
	int high = sys(fcntl, fd, F_DUPFD_CLOEXEC, (long)floor + HIGH_NUMBERS_NEEDED);

	return high >= 0 && !sys(close, high);
}

static void occupy_low_numbers(struct placeholders *held)
{
	int floor = descriptor_floor(), fd = sys(eventfd2, 0, EFD_CLOEXEC);

	held->count = 0;
	if (fd < 0)
		return;
	descriptor_mark(fd);
	if (!has_high_numbers(fd, floor))
		floor = 0;
	while (fd >= 0 && fd < floor && held->count < MAX_PLACEHOLDERS) {
		held->fds[held->count++] = (short)fd;
		fd = sys(fcntl, fd, F_DUPFD_CLOEXEC, 0L);
	}
	descriptor_close(fd);
}

static void free_low_numbers(const struct placeholders *held)
{
	for (int i = 0; i < held->count; i++)
		descriptor_close(held->fds[i]);
}

static int prepare(int fd)
{
	descriptor_mark(fd);
	return sys(fcntl, fd, F_SETFL, (long)O_NONBLOCK);
}

static int open_completion_channel(struct ibv_comp_channel **channel, struct ibv_context *verbs)
{
	*channel = ibv_create_comp_channel(verbs);
	return *channel ? prepare((*channel)->fd) : last_error();
}

/* Returns NULL if there are several devices, since only those in use should be opened. */
static struct ibv_context *open_only_device(void)
{
	int count = 0;
	struct ibv_device **list = ibv_get_device_list(&count);
	struct ibv_context *verbs, **contexts = count == 1 ? rdma_get_devices(NULL) : NULL;

	if (list)
		ibv_free_device_list(list);
	verbs = contexts ? contexts[0] : NULL;
	rdma_free_devices(contexts);
	return verbs;
}

/*
 * The only device gets its channel now, inside one of the program's calls. Later the service thread
 * would have to occupy the low numbers while the program runs.
 */
int channels_open(struct channels *channels)
{
	struct placeholders held;
	struct ibv_context *verbs;
	int err;

	occupy_low_numbers(&held);
	verbs = open_only_device();
	channels->cm = rdma_create_event_channel();
	err = channels->cm ? prepare(channels->cm->fd) : last_error();
	if (!err && verbs)
		err = open_completion_channel(&channels->completions[0], verbs);
	free_low_numbers(&held);
	return err;
}

void channels_close(struct channels *channels)
{
	for (int i = 0; i < MAX_DEVICES && channels->completions[i]; i++)
		if (descriptor_is_ours(channels->completions[i]->fd))
			ibv_destroy_comp_channel(channels->completions[i]);
	if (channels->cm && descriptor_is_ours(channels->cm->fd))
		rdma_destroy_event_channel(channels->cm);
}

int channels_find(struct channels *channels, struct ibv_context *verbs)
{
	struct placeholders held;
	int err, i = 0;

	for (; i < MAX_DEVICES && channels->completions[i]; i++)
		if (channels->completions[i]->context == verbs)
			return i;
	if (i == MAX_DEVICES)
		return -ENOMEM;
	occupy_low_numbers(&held);
	err = open_completion_channel(&channels->completions[i], verbs);
	free_low_numbers(&held);
	return err ? err : i;
}
