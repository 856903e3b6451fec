#include "holders.h"

#include <errno.h>
#include <error.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "command.h"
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
void holders_connect(const char *prefix,
		     void (*visit)(const struct holder *holder, int fd, void *context),
		     void *context)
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
			visit(&holder, fd, context);
			close(fd);
		}
	}
}
