/* urcm inject: a fault for a process that is running. */
#include <errno.h>
#include <error.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd_passing.h"
#include "command.h"
#include "holders.h"
#include "process/injection.h"
#include "process/status.h"

enum { REPLY_TIMEOUT_MS = 5000 };

struct request {
	pid_t pid;
	const char *fault;
	bool takes_descendants;
	unsigned done_count;
	char *complaint; /* why the last process that refused did so */
};

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	struct request *request = state->input;
	const char *complaint;
	guint64 pid = 0;

	if (key == ARGP_KEY_END && !request->fault)
		argp_error(state, "needs a process id and a fault");
	if (key != ARGP_KEY_ARG || state->arg_num > 1)
		return ARGP_ERR_UNKNOWN;
	if (state->arg_num == 0) {
		if (!g_ascii_string_to_unsigned(text, 10, 1, INT_MAX, &pid, NULL))
			argp_error(state, "'%s' is not a process id", text);
		request->pid = (pid_t)pid;
		return 0;
	}
	complaint = strlen(text) < STATUS_LINE_SIZE ? injection_read(&(struct injection){ 0 }, text)
						    : "too long";
	if (complaint)
		argp_error(state, "'%s': %s", text, complaint);
	request->fault = text;
	return 0;
}

static bool is_target(const struct request *request, const struct holder *holder)
{
	pid_t ancestor = holder->parent;

	while (request->takes_descendants && ancestor > 0 && ancestor != request->pid)
		ancestor = holder_of_pid(ancestor, 0).parent;
	return holder->pid == request->pid ||
	       (request->takes_descendants && ancestor == request->pid);
}

/* Returns NULL if the process has taken the fault, or else why not. */
static char *send_fault(int fd, const char *fault)
{
	char greeting[sizeof(STATUS_GREETING)], line[STATUS_LINE_SIZE] = "";
	struct pollfd readable = { fd, POLLIN };
	int report;

	poll(&readable, 1, REPLY_TIMEOUT_MS);
	report = fd_receive(fd, greeting, sizeof(greeting));
	if (report < 0)
		return g_strdup("it does not answer");
	close(report);
	g_strlcpy(line, fault, sizeof(line));
	if (send(fd, line, sizeof(line), MSG_NOSIGNAL) != sizeof(line) ||
	    poll(&readable, 1, REPLY_TIMEOUT_MS) != 1 ||
	    recv(fd, line, sizeof(line), 0) != sizeof(line))
		return g_strdup("it does not answer");
	line[sizeof(line) - 1] = '\0';
	return *line ? g_strescape(line, NULL) : NULL;
}

static void visit(const struct holder *holder, int fd, void *context)
{
	struct request *request = context;
	char *complaint;

	if (!is_target(request, holder))
		return;
	complaint = holder->is_stopped ? g_strdup("it is stopped") : send_fault(fd, request->fault);
	request->done_count += !complaint;
	if (complaint) {
		g_free(request->complaint);
		request->complaint = complaint;
	}
}

int inject_main(int argc, char **argv)
{
	static const struct argp argp = {
		NULL, parse_option, "PID FAULT",
		"Make the software device of one of your running processes fail, as hardware might."
		"\vFaults:\n"
		"  port-down[=DEVICE], port-up[=DEVICE]   take the link down, or bring it back\n"
		"  fatal[=DEVICE]         reset the device, which fails its QPs\n"
		"  remove[=DEVICE]        unplug it\n"
		"  addr-change[=DEVICE]   fail over to another link of a bond\n"
		"  qp-error=QPN           put one QP in the error state; urcm ls lists QPs\n"
		"  cut=QPN                lose all packets to and from one QP\n"
		"  loss=1%,delay=2ms,...  replace the faults of urcm run --fault\n"
		"  none                   end those faults"
	};
	struct request request = { 0 };

	parse_arguments(&argp, argc, argv, &request);
	if (kill(request.pid, 0))
		error(EXIT_FAILURE, errno, "process %d", request.pid);
	/* With --strict or --summary, urcm run is the program's parent. */
	request.takes_descendants =
		strcmp(holder_of_pid(request.pid, 0).name, holder_of_pid(getpid(), 0).name) == 0;
	holders_connect("status/", visit, &request);
	if (!request.done_count)
		error(0, 0, "process %d: %s", request.pid,
		      request.complaint
			      ? request.complaint
			      : "it is not using the software device in this network namespace");
	g_free(request.complaint);
	return request.done_count ? EXIT_SUCCESS : EXIT_FAILURE;
}
