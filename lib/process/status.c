#include "process/status.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "backend/user/user.h"
#include "base/fd_passing.h"
#include "base/random.h"
#include "base/signals.h"
#include "base/sys.h"

enum { MAX_CALLERS = 8 };

static struct name status_name;
static int report_fd, report_error;

/* The connections that have had their report, and may yet send a fault. */
static struct caller {
	struct watch *watch; /* NULL if this entry is free */
	int fd;
} callers[MAX_CALLERS];
static unsigned caller_count; /* so far; a new one takes the place of the oldest */

void status_put(struct status_record *record, const char *state)
{
	int written;

	if (report_error)
		return;
	strncpy(record->state, state, sizeof(record->state) - 1);
	written = sys(write, report_fd, record, sizeof(*record));
	if (written != sizeof(*record))
		report_error = written < 0 ? written : -ENOSPC;
}

static void describe_id(const struct backend_id *id)
{
	struct status_record record = { STATUS_ID,
					.peer = id->conn.path.peer,
					.qpn = id->conn.local.qpn,
					.remote_qpn = id->conn.remote.qpn,
					.port_space = id->space,
					.qp_type = id->qp_type,
					.local = id->local,
					.remote = id->remote,
					.resent = id->conn.repeats,
					.is_unfetched = !id->channel };

	if (id->state == ID_LISTENING)
		status_put(&record, "LISTEN");
	else if (id->conn.cm && id->conn.state != CM_IDLE)
		status_put(&record, cm_state_name(id->conn.state));
}

static void describe_events(const struct backend_id *id)
{
	struct status_record record = { STATUS_EVENTS, .events = { SOURCE_CM, id->queued_events } };
	const struct queued_event *oldest;

	if (!id->queued_events)
		return;
	oldest = container_of(id->events.next, struct queued_event, in_id);
	strncpy(record.events.name, rdma_event_str(oldest->event.rdma.event),
		sizeof(record.events.name) - 1);
	status_put(&record, "");
}

static void describe_all(void)
{
	struct status_record process = { STATUS_PROCESS };

	for (size_t i = 0; i < DROP_REASON_COUNT; i++)
		process.drops[i] = drop_counts[i];
	status_put(&process, "");
	list_for_each_entry(struct backend_id, id, &manager.ids, in_all) {
		describe_id(id);
		describe_events(id);
	}
	if (devices.describe_qps)
		devices.describe_qps();
}

static void send_report(int fd)
{
	sigset_t old;

	report_fd = sys(memfd_create, "urcm-status", MFD_CLOEXEC);
	report_error = 0;
	signals_hold_for_write(&old);
	describe_all();
	if (!signals_release_after_write(&old, report_error))
		fd_send(fd, STATUS_GREETING, sizeof(STATUS_GREETING), report_fd);
	sys(close, report_fd);
}

static void hang_up(struct caller *caller)
{
	watch_close(caller->watch);
	caller->watch = NULL;
}

static void take_fault(void *owner)
{
	struct caller *caller = owner;
	char line[STATUS_LINE_SIZE], reply[STATUS_LINE_SIZE] = "";
	int size = sys(recvfrom, caller->fd, line, sizeof(line), MSG_DONTWAIT, NULL, NULL);

	if (size == -EAGAIN)
		return;
	if (size == sizeof(line) && !line[size - 1]) {
		const char *complaint =
			devices.inject ? devices.inject(line) : "it is using real devices";

		strncpy(reply, complaint ? complaint : "", sizeof(reply) - 1);
		/* Queue the fault's events before the caller hears that it is done. */
		shard_run_tasks(control_shard);
		sys(sendto, caller->fd, reply, sizeof(reply), MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
	}
	hang_up(caller);
}

static void answer(struct name *name, int fd)
{
	uid_t user = name_peer(fd).uid;
	struct caller *caller;

	if (user != 0 && user != geteuid()) {
		sys(close, fd);
		return;
	}
	send_report(fd);
	caller = &callers[caller_count++ % MAX_CALLERS];
	hang_up(caller);
	*caller = (struct caller){ watch_open(control_shard, fd, take_fault, caller), fd };
}

void status_stop(void)
{
	name_release(&status_name);
	for (unsigned i = 0; i < MAX_CALLERS; i++)
		hang_up(&callers[i]);
}

int status_start(void)
{
	if (status_name.watch)
		return 0;
	return name_hold(&status_name, name_format("status/%" PRIx64, random_u64()).text, answer);
}
