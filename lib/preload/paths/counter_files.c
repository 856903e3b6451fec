#include "preload/paths/counter_files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/log.h"
#include "base/sys.h"
#include "host/counters.h"
#include "runtime/name.h"

enum { BYTES_PER_UNIT = 4 }; /* of the two data counters, on every adapter */

/* A process adds its traffic before it answers. One that is stopped is given a second. */
static void ask_for_status(const char *name, size_t length)
{
	int fd = sys(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address = { AF_UNIX };

	length = MIN(length, sizeof(address.sun_path) - 1);
	memcpy(address.sun_path + 1, name, length);
	if (!sys(connect, fd, &address, offsetof(struct sockaddr_un, sun_path) + 1 + length))
		sys(ppoll, &(struct pollfd){ fd, POLLIN }, 1L, &(struct timespec){ .tv_sec = 1 },
		    NULL, 0L);
	sys(close, fd);
}

static void ask_every_process(void)
{
	FILE *sockets = fopen("/proc/thread-self/net/unix", "re");
	char line[256];

	while (sockets && fgets(line, sizeof(line), sockets)) {
		const char *name = strstr(line, " @" NAME_PREFIX "status/");

		/* The flag marks a listener, whose connections are listed by the same name. */
		if (name && strstr(line, " 00010000 "))
			ask_for_status(name + 2, strcspn(name + 2, "\n"));
	}
	if (sockets)
		fclose(sockets);
}

/* The new file takes the old one's place at once, so no reader sees half a number. */
static int write_counter(int directory, const char *name, uint64_t bytes)
{
	char temporary[32], text[32];
	int length = sprintf(text, "%" PRIu64 "\n", bytes / BYTES_PER_UNIT), fd, written;

	sprintf(temporary, ".new-%d", (int)sys(gettid, 0));
	fd = sys(openat, directory, temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC,
		 S_IRUSR | S_IWUSR);
	if (fd < 0)
		return fd;
	written = sys(write, fd, text, (size_t)length);
	sys(close, fd);
	if (written != length)
		return written < 0 ? written : -ENOSPC;
	return sys_result(renameat(directory, temporary, directory, name));
}

static int write_counters(__be64 guid)
{
	char path[SCRATCH_PATH_SIZE];
	struct counters totals = { 0 };
	int err =
		counters_create(guid, path) ?: counters_add(guid, (struct counters){ 0 }, &totals);
	int directory = err ? err : scratch_open(path);

	if (directory < 0)
		return directory;
	err = write_counter(directory, "port_xmit_data", totals.sent)
		      ?: write_counter(directory, "port_rcv_data", totals.received);
	sys(close, directory);
	return err;
}

void counter_files_refresh(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	ask_every_process();
	for (size_t i = 0; devices && devices[i]; i++) {
		int err = write_counters(ibv_get_device_guid(devices[i]));

		if (err)
			log_warn("cannot update the counters of %s: %s", devices[i]->name,
				 error_text(err));
	}
	if (devices)
		ibv_free_device_list(devices);
}
