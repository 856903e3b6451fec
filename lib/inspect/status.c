#include "inspect/status.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/fd_passing.h"
#include "base/random.h"
#include "base/signals.h"
#include "base/sys.h"

void status_put(struct status *status, struct status_record *record, const char *state)
{
	int written;

	if (status->report_error)
		return;
	strncpy(record->state, state, sizeof(record->state) - 1);
	written = sys(write, status->report_fd, record, sizeof(*record));
	if (written != sizeof(*record))
		status->report_error = written < 0 ? written : -ENOSPC;
}

static void send_report(struct status *status, int fd)
{
	sigset_t old;

	status->report_fd = sys(memfd_create, "urcm-status", MFD_CLOEXEC);
	status->report_error = 0;
	signals_hold_for_write(&old);
	status->describe(status);
	if (!signals_release_after_write(&old, status->report_error))
		fd_send(fd, STATUS_GREETING, sizeof(STATUS_GREETING), status->report_fd);
	sys(close, status->report_fd);
}

static void answer(struct name *name, int fd)
{
	uid_t user = name_peer(fd).uid;

	if (user == 0 || user == geteuid())
		send_report(container_of(name, struct status, name), fd);
	sys(close, fd);
}

int status_start(struct status *status, struct shard *shard)
{
	char text[NAME_MAX_LENGTH];

	if (status->name.watch)
		return 0;
	snprintf(text, sizeof(text), "status/%" PRIx64, random_u64());
	return name_hold(&status->name, shard, text, answer);
}
