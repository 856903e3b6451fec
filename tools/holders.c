#include "holders.h"

#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "command.h"
#include "hosts/host.h"
#include "runtime/name.h"

/* /proc/PID/stat begins "PID (NAME) STATE PARENT", and the name may itself hold brackets. */
struct holder holder_of_pid(pid_t pid, uid_t user)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/stat", pid), *text = NULL, *label = NULL;
	struct holder holder = { pid, user, .name = "?" };
	char *start, *end;

	if (g_file_get_contents(path, &text, NULL, NULL) && (start = strchr(text, '(')) &&
	    (end = strrchr(start, ')'))) {
		*end = '\0';
		g_strlcpy(holder.name, start + 1, sizeof(holder.name));
		holder.is_stopped = end[2] == 'T' || end[2] == 't';
		holder.parent = (pid_t)g_ascii_strtoll(&end[3], NULL, 10);
	}
	label = g_strescape(holder.name, NULL);
	g_strlcpy(holder.label, label, sizeof(holder.label));
	return holder;
}

/* Returns the socket, or -1. SO_PEERCRED names the listener even if that process is stopped. */
static int connect_to(const char *name, struct holder *holder)
{
	struct sockaddr_un address = { AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
	struct ucred peer;

	strncpy(&address.sun_path[1], name, sizeof(address.sun_path) - 2);
	if (connect(fd, &address,
		    offsetof(struct sockaddr_un, sun_path) + 1 + strlen(&address.sun_path[1])) ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) })) {
		if (errno != ECONNREFUSED)
			error(0, errno, "a process is left out, because connecting to it failed");
		close(fd);
		return -1;
	}
	*holder = holder_of_pid(peer.pid, peer.uid);
	return fd;
}

/* Read the whole list first, because each connection adds to it. */
static void connect_on(const char *host, const char *prefix, holder_visitor *visit, void *context)
{
	g_autofree char *wanted = g_strconcat(" @" NAME_PREFIX, prefix, NULL), *list = NULL;
	char *lines;

	if (!g_file_get_contents("/proc/net/unix", &list, NULL, NULL))
		error(EXIT_FAILED, 0, "cannot read /proc/net/unix; is /proc mounted?");
	for (char *line = strtok_r(list, "\n", &lines); line; line = strtok_r(NULL, "\n", &lines)) {
		/* Match a listener's flags and type, since its connections show the same name. */
		const char *name = strstr(line, " 00010000 0001 ") ? strstr(line, wanted) : NULL;
		struct holder holder;
		int fd = name ? connect_to(name + 2, &holder) : -1;

		if (fd >= 0) {
			g_strlcpy(holder.host, host, sizeof(holder.host));
			visit(&holder, fd, context);
			close(fd);
		}
	}
}

void holders_connect_here(const char *prefix, holder_visitor *visit, void *context)
{
	connect_on("", prefix, visit, context);
}

/* A process that has changed its user, or made a network namespace of its own, finds none. */
static bool is_on_a_host(int own_network, unsigned count)
{
	for (unsigned host = 1; host <= count; host++) {
		g_autofree char *path = host_path(host, SPACE_NET);

		if (namespace_is(path, own_network))
			return true;
	}
	return false;
}

static void connect_on_each_host(unsigned count, const char *prefix, holder_visitor *visit,
				 void *context)
{
	for (unsigned host = 1; host <= count; host++) {
		g_autofree char *path = host_path(host, SPACE_NET);
		g_autofree char *name = g_strdup_printf(HOST_NAME, host);
		int network = open(path, O_RDONLY | O_CLOEXEC);

		/* A host that has crashed has no namespace. */
		if (network < 0 && errno == ENOENT)
			continue;
		if (network < 0 || setns(network, CLONE_NEWNET))
			error(EXIT_FAILED, errno, "cannot enter %s", name);
		connect_on(name, prefix, visit, context);
		close(network);
	}
}

void holders_connect(const char *prefix, holder_visitor *visit, void *context)
{
	int own_network = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	unsigned count = host_count();

	if (is_on_a_host(own_network, count)) {
		connect_on_each_host(count, prefix, visit, context);
		if (setns(own_network, CLONE_NEWNET))
			error(EXIT_FAILED, errno, "cannot return to this host");
	} else {
		holders_connect_here(prefix, visit, context);
	}
	close(own_network);
}
