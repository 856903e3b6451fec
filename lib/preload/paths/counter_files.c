#include "preload/paths/counter_files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/log.h"
#include "base/sys.h"
#include "host/counters.h"
#include "host/scratch.h"
#include "preload/paths/ports.h"
#include "runtime/name.h"

/* Linux's names. Every adapter counts data in units of 4 bytes. */
static const struct {
	const char *name;
	unsigned unit;
} files[COUNTER_COUNT] = {
	[COUNTER_SENT_BYTES] = { "port_xmit_data", 4 },
	[COUNTER_RECEIVED_BYTES] = { "port_rcv_data", 4 },
	[COUNTER_SENT_PACKETS] = { "port_xmit_packets", 1 },
	[COUNTER_RECEIVED_PACKETS] = { "port_rcv_packets", 1 },
	[COUNTER_SEND_DISCARDS] = { "port_xmit_discards", 1 },
	[COUNTER_RECEIVE_ERRORS] = { "port_rcv_errors", 1 },
	[COUNTER_BAD_PKEYS] = { "port_rcv_constraint_errors", 1 },
};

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

static int start_counting(const struct port *port, void *unused)
{
	return counters_create(port->device.node_guid);
}

void counter_files_collect(void)
{
	int err = ports_visit(start_counting, NULL);

	if (err)
		log_warn("cannot keep the ports' counters in %s: %s", scratch_parent(),
			 error_text(err));
	ask_every_process();
}

/* The new file takes the old one's place at once, so no reader sees half a number. */
static int write_counter(int directory, const char *name, uint64_t value)
{
	char temporary[32], text[32];
	int length = sprintf(text, "%" PRIu64 "\n", value), fd, written;

	sprintf(temporary, ".new-%d", (int)sys(gettid, 0));
	fd = sys(openat, directory, temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC,
		 S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH);
	if (fd < 0)
		return fd;
	written = sys(write, fd, text, (size_t)length);
	sys(close, fd);
	if (written != length)
		return written < 0 ? written : -ENOSPC;
	return sys_result(renameat(directory, temporary, directory, name));
}

static int write_port(const struct port *port, void *root)
{
	struct counters totals = { 0 };
	int directory, err = counters_add(port->device.node_guid, &(struct counters){ 0 }, &totals);
	char *path;

	if (err && err != -ENOENT)
		return err;
	if (asprintf(&path, "%s/sys/class/infiniband/%s/ports/1/counters", (const char *)root,
		     port->context->device->name) < 0)
		return -ENOMEM;
	directory = sys(openat, AT_FDCWD, path, O_DIRECTORY | O_CLOEXEC);
	free(path);
	if (directory < 0)
		return directory;
	err = 0;
	for (enum counter i = 0; !err && i < COUNTER_COUNT; i++)
		err = write_counter(directory, files[i].name, totals.of[i] / files[i].unit);
	sys(close, directory);
	return err;
}

int counter_files_write(const char *root)
{
	return ports_visit(write_port, (void *)root);
}
