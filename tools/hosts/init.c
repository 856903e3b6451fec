#include "init.h"

#include <glob.h>
#include <libmnl/libmnl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "../command.h"
#include "base/clock.h"
#include "confine.h"
#include "mounts.h"
#include "switch.h"

static struct host {
	struct namespaces namespaces;
	struct mnl_socket *netlink; /* NULL while the host is down */
} hosts[MAX_HOSTS + 1];

static struct cluster cluster;
static struct namespaces home;

/* Starting a host */

static void open_own_namespaces(struct namespaces *namespaces)
{
	if (!namespaces_open(namespaces, "/proc/self"))
		confine_fail("open the namespaces in /proc/self");
}

static void publish(unsigned host)
{
	for (int space = 0; space < SPACE_COUNT; space++) {
		g_autofree char *path = host_path(host, space);
		g_autofree char *target =
			g_strdup_printf("/proc/1/fd/%d", hosts[host].namespaces.fds[space]);

		if (symlink(target, path))
			confine_fail("make %s", path);
	}
}

static void boot(unsigned number)
{
	g_autofree char *directory = g_strdup_printf(HOST_DIRECTORY "/ns", number);
	g_autofree char *name = g_strdup_printf(HOST_NAME, number);
	struct host *host = &hosts[number];

	if (g_mkdir_with_parents(directory, 0755) ||
	    unshare(CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWNS) ||
	    sethostname(name, strlen(name)))
		confine_fail("make %s", name);
	mounts_make_own(number);
	host->netlink = links_prepare_host();
	open_own_namespaces(&host->namespaces);
	if (!namespaces_enter(&home))
		confine_fail("leave %s", name);
	switch_plug(number, host->namespaces.fds[SPACE_NET], host->netlink);
	publish(number);
}

/* Crashing one */

/* The network namespace is ignored, because urcm ls enters each host's for a moment. */
static bool is_on_host(const char *task, const struct host *host)
{
	for (int space = SPACE_UTS; space <= SPACE_MOUNT; space++) {
		g_autofree char *path = g_build_filename(task, namespace_paths[space], NULL);

		if (namespace_is(path, host->namespaces.fds[space]))
			return true;
	}
	return false;
}

/* Look at each thread, since the first may have exited. Returns whether any was found. */
static bool kill_processes(const struct host *host)
{
	bool has_found = false;
	glob_t tasks = { 0 };

	glob("/proc/[0-9]*/task/*", GLOB_NOSORT, NULL, &tasks);
	for (size_t i = 0; i < tasks.gl_pathc; i++)
		if (is_on_host(tasks.gl_pathv[i], host)) {
			kill((pid_t)strtol(tasks.gl_pathv[i] + strlen("/proc/"), NULL, 10),
			     SIGKILL);
			has_found = true;
		}
	globfree(&tasks);
	return has_found;
}

/*
 * The host has been isolated. Its namespaces are discarded, because the kernel would otherwise
 * finish sending the dead processes' TCP streams once the host was back.
 */
static void crash(unsigned number)
{
	struct host *host = &hosts[number];

	for (int space = 0; space < SPACE_COUNT; space++) {
		g_autofree char *path = host_path(number, space);

		unlink(path);
	}
	while (kill_processes(host))
		g_usleep(1000);
	switch_unplug(number);
	mnl_socket_close(g_steal_pointer(&host->netlink));
	namespaces_close(&host->namespaces);
}

/* Requests */

static const char *check_request(const struct target *target, const struct host_fault *fault)
{
	for (unsigned host = 1; host <= MAX_HOSTS; host++) {
		unsigned networks = target->networks[0][host] | target->networks[1][host];

		if (networks && networks != ALL_NETWORKS && networks >> cluster.network_count)
			return "there is no such network; see --networks of urcm hosts";
		if (fault->kind == HOST_CRASH &&
		    (target->is_pair || (networks && networks != ALL_NETWORKS)))
			return "only a whole host can crash";
	}
	if (fault->kind == HOST_CRASH && target->networks[0][1])
		return "host1 runs the command, and so cannot crash; use the other hosts";
	return fault->kind == HOST_FOR_PROCESSES ? "that is not a fault of a host" : NULL;
}

/* Returns NULL, or why it cannot be done. */
static const char *carry_out(const struct fault_request *request)
{
	struct host_fault fault = { 0 };
	struct target target;
	const char *complaint = target_read(&target, request->target)
					?: host_fault_read(&fault, request->fault)
					?: check_request(&target, &fault);

	if (complaint)
		return complaint;
	switch_inject(&target, &fault);
	for (unsigned host = 1; host <= cluster.host_count; host++) {
		if (target.is_pair || !target.networks[0][host])
			continue;
		if (fault.kind == HOST_CRASH && hosts[host].netlink)
			crash(host);
		else if (fault.kind == HOST_HEAL && !hosts[host].netlink)
			boot(host);
	}
	return NULL;
}

static void answer(int client)
{
	struct fault_request request = { 0 };
	const char *complaint;

	if (recv(client, &request, sizeof(request), 0) != sizeof(request))
		return;
	request.target[FAULT_TEXT_SIZE - 1] = request.fault[FAULT_TEXT_SIZE - 1] = '\0';
	complaint = carry_out(&request) ?: "";
	send(client, complaint, strlen(complaint) + 1, MSG_NOSIGNAL);
}

static int listen_for_requests(void)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
	struct sockaddr_un address = { AF_UNIX, FAULT_SOCKET };

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) ||
	    chmod(FAULT_SOCKET, 0600) || listen(fd, SOMAXCONN))
		confine_fail("listen on " FAULT_SOCKET);
	return fd;
}

/* Clients are served one at a time. Frames are relayed while we wait for a client's request. */
static _Noreturn void serve(int listener, int frames)
{
	for (int client = -1;;) {
		struct pollfd fds[] = { { client < 0 ? listener : client, POLLIN },
					{ frames, POLLIN } };
		uint64_t due_ns = switch_relay(), now_ns = clock_now_ns();
		struct timespec wait = clock_timespec(MAX(due_ns, now_ns) - now_ns);

		ppoll(fds, G_N_ELEMENTS(fds), due_ns == UINT64_MAX ? NULL : &wait, NULL);
		if (fds[0].revents && client < 0) {
			client = accept(listener, NULL, NULL);
		} else if (fds[0].revents) {
			answer(client);
			close(client);
			client = -1;
		}
	}
}

/* Each host takes up to 14 descriptors. */
static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

void init_main(struct cluster size, int ready_fd)
{
	int listener, frames;

	cluster = size;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	/* The kernel then reaps the orphans that become our children. */
	signal(SIGCHLD, SIG_IGN);
	umask(0);
	raise_descriptor_limit();
	mounts_make_common(cluster);
	open_own_namespaces(&home);
	listener = listen_for_requests();
	frames = switch_start(cluster);
	for (unsigned host = 1; host <= cluster.host_count; host++)
		boot(host);
	/* This fails if the parent had already ended when we asked to end with it. */
	if (write(ready_fd, "", 1) != 1)
		exit(EXIT_FAILED);
	serve(listener, frames);
}
