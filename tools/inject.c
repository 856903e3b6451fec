/* urcm inject: a fault for a process that is running, or for the hosts of urcm hosts. */
#include <errno.h>
#include <error.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd_passing.h"
#include "base/items.h"
#include "command.h"
#include "holders.h"
#include "hosts/fault.h"
#include "process/injection.h"
#include "process/status.h"

enum { REPLY_TIMEOUT_MS = 5000 };

struct request {
	const char *target_text, *fault;
	pid_t pid; /* 0 if the target is hosts */
	struct target target;
	bool is_for_processes, is_none, takes_descendants;
	unsigned done_count;
	char *complaint;     /* why the last process that refused did so */
	bool has_missed_one; /* a process could not be asked, and that has been said */
};

static const char *read_target(struct request *request, const char *text)
{
	const char *rest = text;
	uint64_t pid;

	request->target_text = text;
	if (item_read_word(&rest, "host"))
		return strlen(text) < FAULT_TEXT_SIZE ? target_read(&request->target, text)
						      : "too long";
	if (!item_read_number(&rest, 1, INT_MAX, &pid) || !item_is_last(rest))
		return "not a process id or a host";
	request->pid = (pid_t)pid;
	return NULL;
}

static bool names_whole_hosts(const struct target *target)
{
	for (unsigned host = 1; host <= MAX_HOSTS; host++)
		if (target->networks[0][host] && target->networks[0][host] != ALL_NETWORKS)
			return false;
	return !target->is_pair;
}

static const char *read_fault(struct request *request, const char *text)
{
	struct host_fault fault;
	const char *complaint = host_fault_read(&fault, text);

	request->fault = text;
	request->is_none = fault.is_none;
	request->is_for_processes = request->pid || fault.kind == HOST_FOR_PROCESSES;
	if (strlen(text) >= STATUS_LINE_SIZE)
		return "too long";
	if (!request->is_for_processes)
		return complaint;
	if (fault.kind < HOST_IMPAIR)
		return "that is a fault for a host of urcm hosts, and not for a process";
	complaint = injection_read(&(struct injection){ 0 }, text);
	if (request->pid || (complaint && strchr(text, '=')))
		return complaint;
	if (complaint || !names_whole_hosts(&request->target))
		return "expected isolate, heal, crash, loss=, delay=, reorder= or duplicate=; "
		       "whole hosts also take the faults of a process";
	return NULL;
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	struct request *request = state->input;
	const char *complaint;

	if (key == ARGP_KEY_END && !request->fault)
		argp_error(state, "needs a process id or a host, and a fault");
	if (key != ARGP_KEY_ARG || state->arg_num > 1)
		return ARGP_ERR_UNKNOWN;
	complaint = state->arg_num == 0 ? read_target(request, text) : read_fault(request, text);
	if (complaint)
		argp_error(state, "'%s': %s", text, complaint);
	return 0;
}

static bool is_target(const struct request *request, const struct holder *holder)
{
	pid_t ancestor = holder->parent;
	unsigned host;

	if (!request->pid)
		return host_read_name(&(const char *){ holder->host }, &host, &(uint8_t){ 0 }) &&
		       request->target.networks[0][host];
	while (request->takes_descendants && ancestor > 0 && ancestor != request->pid)
		ancestor = holder_of_pid(ancestor, 0).parent;
	return holder->pid == request->pid ||
	       (request->takes_descendants && ancestor == request->pid);
}

/* Returns false if the process does not answer. Its answer is empty if it has taken the fault. */
static bool ask(int fd, const char *fault, char line[STATUS_LINE_SIZE])
{
	char greeting[sizeof(STATUS_GREETING)];
	struct pollfd readable = { fd, POLLIN };
	int report;

	poll(&readable, 1, REPLY_TIMEOUT_MS);
	report = fd_receive(fd, greeting, sizeof(greeting));
	if (report < 0)
		return false;
	close(report);
	g_strlcpy(line, fault, STATUS_LINE_SIZE);
	return send(fd, line, STATUS_LINE_SIZE, MSG_NOSIGNAL) == STATUS_LINE_SIZE &&
	       poll(&readable, 1, REPLY_TIMEOUT_MS) == 1 &&
	       recv(fd, line, STATUS_LINE_SIZE, 0) == STATUS_LINE_SIZE;
}

/* A process that has ended meanwhile needs no fault. */
static void visit(const struct holder *holder, int fd, void *context)
{
	struct request *request = context;
	char line[STATUS_LINE_SIZE + 1] = "";

	if (!is_target(request, holder))
		return;
	if (holder->is_stopped || !ask(fd, request->fault, line)) {
		if (kill(holder->pid, 0))
			return;
		error(0, 0, "process %d: %s", holder->pid,
		      holder->is_stopped ? "it is stopped" : "it does not answer");
		request->has_missed_one = true;
	} else if (*line) {
		g_free(request->complaint);
		request->complaint = g_strescape(line, NULL);
	} else {
		request->done_count++;
	}
}

/* Returns why no process has taken the fault; or NULL if one has, or if that has been said. */
static char *send_to_processes(struct request *request)
{
	if (request->pid && kill(request->pid, 0))
		return g_strdup(strerror(errno));
	/* With --strict or --summary, urcm run is the program's parent. */
	request->takes_descendants =
		strcmp(holder_of_pid(request->pid, 0).name, holder_of_pid(getpid(), 0).name) == 0;
	holders_connect("status/", visit, request);
	if (request->done_count)
		g_clear_pointer(&request->complaint, g_free);
	if (request->done_count || request->complaint || request->has_missed_one)
		return request->complaint;
	return g_strdup(request->pid
				? "it is not using the software device in this network namespace"
				: "no process there is using the software device");
}

static char *send_to_hosts(struct request *request)
{
	if (request->is_none && names_whole_hosts(&request->target))
		holders_connect("status/", visit, request);
	return host_fault_send(request->target_text, request->fault) ?: request->complaint;
}

int inject_main(int argc, char **argv)
{
	static const struct argp argp = {
		NULL, parse_option, "PID FAULT\nHOSTS[:HOSTS] FAULT",
		"Make the software device of one of your running processes fail, as hardware "
		"might. "
		"Under urcm hosts, make hosts or the paths between them fail."
		"\vFaults of a process, or of each process on HOSTS:\n"
		"  port-down[=DEVICE], port-up[=DEVICE]   take the link down, or bring it back\n"
		"  fatal[=DEVICE]         reset the device, which fails its QPs\n"
		"  remove[=DEVICE]        unplug it\n"
		"  addr-change[=DEVICE]   fail over to another link of a bond\n"
		"  unreachable            give its ids UNREACHABLE, as a changed neighbour does\n"
		"  qp-error=QPN           put one QP in the error state; urcm ls lists QPs\n"
		"  cut=QPN                lose all packets to and from one QP\n"
		"  fail=CALL[:N][:ERRNO]  fail its Nth call of a verbs or CM function\n"
		"  fail-send=STATUS[:N], fail-recv=STATUS[:N]   fail its Nth work request\n"
		"  loss=1%,delay=2ms,...  replace the faults of urcm run --fault\n"
		"  none                   end those faults\n\n"
		"Faults of hosts, or of the paths between two groups, for TCP too:\n"
		"  isolate                lose every frame\n"
		"  loss=1%,delay=2ms,...  harm frames; also reorder=, duplicate= and seed=\n"
		"  none                   end that harm\n"
		"  crash                  end the hosts' processes, and send nothing\n"
		"  heal                   end all of these, and restart a crashed host\n\n"
		"HOSTS is a list such as host2,host3. host2-eth1 is host2 on one network only."
	};
	struct request request = { 0 };
	g_autofree char *complaint = NULL;

	parse_arguments(&argp, argc, argv, &request);
	for (unsigned host = 1; host <= MAX_HOSTS; host++)
		if (request.target.networks[0][host] || request.target.networks[1][host])
			host_require(host, EXIT_FAILURE);
	complaint =
		request.is_for_processes ? send_to_processes(&request) : send_to_hosts(&request);
	if (complaint)
		error(0, 0, "%s%s: %s", request.pid ? "process " : "", request.target_text,
		      complaint);
	return complaint || request.has_missed_one ? EXIT_FAILURE : EXIT_SUCCESS;
}
