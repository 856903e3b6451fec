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

int namespaces_open(struct namespaces *namespaces, const char *directory)
{
	for (int i = 0; i < SPACE_COUNT; i++) {
		g_autofree char *path = g_build_filename(directory, namespace_paths[i], NULL);

		namespaces->fds[i] = open(path, O_CLOEXEC | (i == SPACE_ROOT ? O_PATH : O_RDONLY));
		if (namespaces->fds[i] < 0) {
			int err = -errno;

			while (i--)
				close(namespaces->fds[i]);
			return err;
		}
	}
	return 0;
}

int namespaces_enter(const struct namespaces *namespaces)
{
	for (int i = 0; i < SPACE_ROOT; i++)
		if (setns(namespaces->fds[i], 0))
			return -errno;
	return fchdir(namespaces->fds[SPACE_ROOT]) || chroot(".") ? -errno : 0;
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

void host_enter(unsigned host)
{
	g_autofree char *directory = g_strdup_printf(HOST_DIRECTORY, host);
	g_autofree char *network = host_path(host, SPACE_NET);
	g_autofree char *working_path = getcwd(NULL, 0);
	int working_fd = open(".", O_PATH | O_CLOEXEC);
	struct namespaces namespaces;
	int err = namespaces_open(&namespaces, directory);

	if (!err)
		err = namespaces_enter(&namespaces);
	/* A crash that began before we entered may have missed this process. */
	if (err == -ENOENT || (!err && !namespace_is(network, namespaces.fds[SPACE_NET])))
		error(EXIT_FAILED, 0,
		      HOST_NAME " has crashed; 'urcm inject " HOST_NAME " heal' restarts it", host,
		      host);
	if (err)
		error(EXIT_FAILED, -err,
		      "cannot enter " HOST_NAME ", which takes the user and the capabilities that "
		      "urcm hosts gave its command",
		      host);
	namespaces_close(&namespaces);
	/* The descriptor serves where the user may not search the directory's parents. */
	if ((!working_path || chdir(working_path)) && fchdir(working_fd))
		error(EXIT_FAILED, 0, "cannot enter the working directory on " HOST_NAME, host);
	close(working_fd);
}
