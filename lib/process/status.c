#include "process/status.h"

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

static void hang_up(struct status_caller *caller)
{
	watch_close(caller->watch);
	caller->watch = NULL;
}

static void take_fault(void *owner)
{
	struct status_caller *caller = owner;
	char line[STATUS_LINE_SIZE], reply[STATUS_LINE_SIZE] = "";
	int size = sys(recvfrom, caller->fd, line, sizeof(line), MSG_DONTWAIT, NULL, NULL);

	if (size == -EAGAIN)
		return;
	if (size == sizeof(line) && !line[size - 1]) {
		const char *complaint = caller->status->inject ? caller->status->inject(line)
							       : "it is using real devices";

		strncpy(reply, complaint ? complaint : "", sizeof(reply) - 1);
		/* Queue the fault's events before the caller hears that it is done. */
		shard_run_tasks(caller->status->shard);
		sys(sendto, caller->fd, reply, sizeof(reply), MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
	}
	hang_up(caller);
}

static void answer(struct name *name, int fd)
{
	struct status *status = container_of(name, struct status, name);
	uid_t user = name_peer(fd).uid;
	struct status_caller *caller;

	if (user != 0 && user != geteuid()) {
		sys(close, fd);
		return;
	}
	send_report(status, fd);
	caller = &status->callers[status->caller_count++ % STATUS_MAX_CALLERS];
	hang_up(caller);
	*caller = (struct status_caller){ status, watch_open(status->shard, fd, take_fault, caller),
					  fd };
}

void status_stop(struct status *status)
{
	name_release(&status->name);
	for (unsigned i = 0; i < STATUS_MAX_CALLERS; i++)
		hang_up(&status->callers[i]);
}

int status_start(struct status *status, struct shard *shard)
{
	char text[NAME_MAX_LENGTH];

	if (status->name.watch)
		return 0;
	status->shard = shard;
	snprintf(text, sizeof(text), "status/%" PRIx64, random_u64());
	return name_hold(&status->name, shard, text, answer);
}
