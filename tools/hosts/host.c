#include "host.h"

#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../command.h"
#include "base/items.h"

const char *const namespace_paths[SPACE_COUNT] = { "ns/net", "ns/uts", "ns/ipc", "ns/mnt", "root" };

bool namespaces_open(struct namespaces *namespaces, const char *directory)
{
	for (int i = 0; i < SPACE_COUNT; i++) {
		g_autofree char *path = g_build_filename(directory, namespace_paths[i], NULL);

		namespaces->fds[i] = open(path, O_CLOEXEC | (i == SPACE_ROOT ? O_PATH : O_RDONLY));
		if (namespaces->fds[i] < 0) {
			while (i--)
				close(namespaces->fds[i]);
			return false;
		}
	}
	return true;
}

bool namespaces_enter(const struct namespaces *namespaces)
{
	for (int i = 0; i < SPACE_ROOT; i++)
		if (setns(namespaces->fds[i], 0))
			return false;
	return !fchdir(namespaces->fds[SPACE_ROOT]) && !chroot(".");
}

void namespaces_close(const struct namespaces *namespaces)
{
	for (int i = 0; i < SPACE_COUNT; i++)
		close(namespaces->fds[i]);
}

bool namespace_is(const char *path, int fd)
{
	struct stat a, b;

	return !stat(path, &a) && !fstat(fd, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

char *host_path(unsigned host, int space)
{
	return g_strdup_printf(HOST_DIRECTORY "/%s", host, namespace_paths[space]);
}

static bool host_exists(unsigned host)
{
	g_autofree char *directory = g_strdup_printf(HOST_DIRECTORY, host);

	return access(directory, F_OK) == 0;
}

unsigned host_count(void)
{
	unsigned count = 0;

	while (host_exists(count + 1))
		count++;
	return count;
}

void host_require(unsigned host, int exit_status)
{
	if (!host_exists(1))
		error(exit_status, 0, "there is no " HOST_NAME " outside a run of 'urcm hosts'",
		      host);
	if (!host_exists(host))
		error(exit_status, 0, "there is no " HOST_NAME "; the last is " HOST_NAME, host,
		      host_count());
}

bool host_read_name(const char **text, unsigned *host, uint8_t *networks)
{
	uint64_t number;

	if (!item_read_word(text, "host") || !item_read_number(text, 1, MAX_HOSTS, &number))
		return false;
	*host = number;
	*networks = ALL_NETWORKS;
	if (!item_read_word(text, "-eth"))
		return true;
	if (!item_read_number(text, 0, MAX_NETWORKS - 1, &number))
		return false;
	*networks = 1 << number;
	return true;
}

static void enter_namespaces(unsigned host)
{
	g_autofree char *directory = g_strdup_printf(HOST_DIRECTORY, host);
	g_autofree char *network = host_path(host, SPACE_NET);
	struct namespaces namespaces;

	if (namespaces_open(&namespaces, directory) && namespaces_enter(&namespaces)) {
		/* A crash that began before we entered may have missed this process. */
		bool is_up = namespace_is(network, namespaces.fds[SPACE_NET]);

		namespaces_close(&namespaces);
		if (is_up)
			return;
	} else if (errno != ENOENT) {
		error(EXIT_FAILED, errno,
		      "cannot enter " HOST_NAME " without the user and the capabilities that "
		      "urcm hosts gave its command",
		      host);
	}
	error(EXIT_FAILED, 0,
	      HOST_NAME " has crashed; 'urcm inject " HOST_NAME " heal' restarts it", host, host);
}

void host_enter(unsigned host)
{
	g_autofree char *working_path = getcwd(NULL, 0);
	int working_fd = open(".", O_PATH | O_CLOEXEC);

	enter_namespaces(host);
	/* The descriptor serves where the user may not search the directory's parents. */
	if ((!working_path || chdir(working_path)) && fchdir(working_fd))
		error(EXIT_FAILED, 0, "cannot enter the working directory on " HOST_NAME, host);
	close(working_fd);
}
