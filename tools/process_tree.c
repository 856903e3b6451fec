#include "process_tree.h"

#include <errno.h>
#include <error.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "command.h"
#include "holders.h"

#define GRACE_NS (2 * NS_PER_S)
#define KILL_INTERVAL_NS (20 * NS_PER_MS)
#define GIVE_UP_NS (10 * NS_PER_S)

void process_tree_adopt_orphans(void)
{
	if (prctl(PR_SET_CHILD_SUBREAPER, 1))
		error(0, errno, "a process whose parent ends will outlive the run");
}

static GArray *list_all(void)
{
	GArray *all = g_array_new(false, false, sizeof(struct holder));
	g_autofree char *self = g_file_read_link("/proc/self", NULL);
	g_autoptr(GDir) proc = g_dir_open("/proc", 0, NULL);

	if (!proc || !self || strtol(self, NULL, 10) != getpid())
		return all;
	for (const char *name; (name = g_dir_read_name(proc));) {
		if (g_ascii_isdigit(*name)) {
			struct holder holder = holder_of_pid((pid_t)strtol(name, NULL, 10), 0);

			g_array_append_val(all, holder);
		}
	}
	return all;
}

static void add_children(GArray *tree, const GArray *all, pid_t parent)
{
	for (unsigned i = 0; i < all->len; i++)
		if (g_array_index(all, struct holder, i).parent == parent)
			g_array_append_val(tree, g_array_index(all, struct holder, i));
}

GArray *process_tree_list(void)
{
	GArray *tree = g_array_new(false, false, sizeof(struct holder));
	g_autoptr(GArray) all = list_all();

	add_children(tree, all, getpid());
	for (unsigned i = 0; i < tree->len; i++)
		add_children(tree, all, g_array_index(tree, struct holder, i).pid);
	return tree;
}

static void signal_all(int signal)
{
	g_autoptr(GArray) tree = process_tree_list();

	for (unsigned i = 0; i < tree->len; i++)
		kill(g_array_index(tree, struct holder, i).pid, signal);
}

/* Returns whether the last child has ended within that time. */
static bool reap_for(uint64_t duration_ns)
{
	uint64_t deadline_ns = clock_now_ns() + duration_ns, now_ns;
	sigset_t signals;
	pid_t reaped;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	while ((reaped = waitpid(-1, NULL, WNOHANG)) >= 0 &&
	       (now_ns = clock_now_ns()) < deadline_ns) {
		struct timespec wait = clock_timespec(deadline_ns - now_ns);

		if (!reaped)
			sigtimedwait(&signals, NULL, &wait);
	}
	return reaped < 0;
}

void process_tree_end(void)
{
	uint64_t deadline_ns = clock_now_ns() + GRACE_NS + GIVE_UP_NS;

	if (reap_for(0))
		return;
	signal_all(SIGTERM);
	signal_all(SIGCONT);
	if (reap_for(GRACE_NS))
		return;
	/* A process can fork between our listing it and killing it. */
	while (clock_now_ns() < deadline_ns) {
		signal_all(SIGKILL);
		if (reap_for(KILL_INTERVAL_NS))
			return;
	}
	error(0, 0, "some of the run's processes could not be ended");
}
