#include "inspect/status.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/fd_passing.h"
#include "base/random.h"
#include "base/sys.h"
#include "runtime/engine.h"
#include "runtime/name.h"

static struct list sources = LIST_INIT(sources);
static struct name name;
static int report; /* negative once writing to it has failed */

void status_add_source(struct status_source *source)
{
	if (!list_is_linked(&source->node))
		list_append(&sources, &source->node);
}

void status_put(struct status_record *record, const char *state)
{
	strncpy(record->state, state, sizeof(record->state) - 1);
	if (sys(write, report, record, sizeof(*record)) == sizeof(*record))
		return;
	sys(close, report);
	report = -1;
}

static void send_report(int fd)
{
	struct status_record process = { STATUS_PROCESS };

	report = sys(memfd_create, "urcm-status", MFD_CLOEXEC);
	memcpy(process.drops, drop_counts, sizeof(process.drops));
	status_put(&process, "");
	list_for_each(node, &sources)
		container_of(node, struct status_source, node)->describe();
	fd_send(fd, STATUS_GREETING, sizeof(STATUS_GREETING), report);
	sys(close, report);
}

static void answer(struct name *unused, int fd)
{
	uid_t user = name_peer_user(fd);

	if (user == 0 || user == geteuid())
		send_report(fd);
	sys(close, fd);
}

static void stop_in_child(struct task *hook)
{
	name_release(&name);
	memset(drop_counts, 0, sizeof(drop_counts));
}

int status_start(void)
{
	static struct task fork_hook = { .run = stop_in_child };
	char text[NAME_MAX_LENGTH];

	if (name.watch)
		return 0;
	engine_on_fork(&fork_hook);
	snprintf(text, sizeof(text), "status/%" PRIx64, random_u64());
	return name_hold(&name, text, answer);
}
