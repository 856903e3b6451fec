#include "self_test.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "library.h"

enum { SERVER_LIFETIME_S = 60 };

/* Runs in the server before exec. The alarm ends a server that hangs while we wait for its port. */
static void prepare_server(void *unused)
{
	dup2(STDOUT_FILENO, STDERR_FILENO);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(SERVER_LIFETIME_S);
}

/* Returns the server's port, or 0 with the last line that it printed in @line. */
static uint16_t read_port(FILE *output, char *line, int size)
{
	while (output && fgets(line, size, output))
		if (g_str_has_prefix(g_strchomp(line), "listening on ") && strchr(line, ':'))
			return strtoul(strrchr(line, ':') + 1, NULL, 10);
	return 0;
}

/* The server inherits our limits and our seccomp filter, as the user's programs would. */
static bool ping_new_server(const struct probe *probe, const char *host, report_fn *report)
{
	const char *device = library_choose().is_real ? "--device=real" : "--device=soft";
	const char *cm = library_choose().has_own_cm ? "--cm=user" : "--cm=kernel";
	const char *argv[] = { "/proc/self/exe", "urcm", "ping", "--server", "--port=0",
			       device,		 cm,	 host,	 NULL };
	g_autoptr(GError) error = NULL;
	char line[256] = "it has ended without a message";
	bool has_passed = false;
	uint16_t port;
	FILE *output;
	GPid pid;
	int fd;

	if (!g_spawn_async_with_pipes(NULL, (char **)argv, NULL,
				      G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_FILE_AND_ARGV_ZERO,
				      prepare_server, NULL, &pid, NULL, &fd, NULL, &error)) {
		report(false, "self-test", "cannot start a second process: %s", error->message);
		return false;
	}
	output = fdopen(fd, "r");
	port = read_port(output, line, sizeof(line));
	if (port)
		has_passed = probe->test_connection(host, port, report);
	else
		report(false, "self-test", "a second process cannot listen: %s", line);
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	if (output)
		fclose(output);
	return has_passed;
}

/* List the limits that are low enough to explain a failure. */
static void report_low_limits(report_fn *report)
{
	static const struct {
		int resource;
		rlim_t ample;
		const char *what, *option;
	} limits[] = { { RLIMIT_FSIZE, 1 << 30, "bytes in a file, also in shared memory", "-f" },
		       { RLIMIT_NOFILE, 256, "descriptors", "-n" },
		       { RLIMIT_AS, 1 << 30, "bytes of address space", "-v" } };
	struct rlimit limit;

	for (size_t i = 0; i < G_N_ELEMENTS(limits); i++)
		if (!getrlimit(limits[i].resource, &limit) && limit.rlim_cur < limits[i].ample)
			report(false, "limit",
			       "this process may have only %llu %s; see 'ulimit %s'",
			       (unsigned long long)limit.rlim_cur, limits[i].what,
			       limits[i].option);
}

void self_test(const struct probe *probe, const char *host, report_fn *report)
{
	if (!*host || !ping_new_server(probe, host, report))
		report_low_limits(report);
}
