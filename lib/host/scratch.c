#include "host/scratch.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/sys.h"

/* urcm hosts has a file system here, which vanishes with its hosts. */
#define HOSTS_PARENT "/dev/urcm/tmp"

enum { MAX_NAMES_TRIED = 16 };

const char *scratch_parent(void)
{
	const char *parent = secure_getenv("TMPDIR");

	if (!sys(faccessat, AT_FDCWD, HOSTS_PARENT "/", F_OK))
		return HOSTS_PARENT;
	return parent && parent[0] == '/' && !strpbrk(parent, "*?[{\\") &&
			       strlen(parent) < SCRATCH_PATH_SIZE - SCRATCH_NAME_SIZE
		       ? parent
		       : P_tmpdir;
}

static int open_if_private(const char *path)
{
	int fd = sys(openat, AT_FDCWD, path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || (!fstat(fd, &status) && S_ISDIR(status.st_mode) &&
		       status.st_uid == geteuid() && !(status.st_mode & (S_IRWXG | S_IRWXO))))
		return fd;
	sys(close, fd);
	return -EEXIST;
}

/* Returns a descriptor of the user's directory, or -errno. */
static int open_directory(const char *name, bool may_create, char path[SCRATCH_PATH_SIZE])
{
	int fd = -EEXIST;

	for (int attempt = 0; fd == -EEXIST && attempt < MAX_NAMES_TRIED; attempt++) {
		int length = snprintf(path, SCRATCH_PATH_SIZE, "%s/urcm-%u-%d", scratch_parent(),
				      geteuid(), attempt);
		int err = may_create ? sys(mkdirat, AT_FDCWD, path, S_IRWXU) : 0;

		if (err && err != -EEXIST)
			return err;
		fd = open_if_private(path);
		snprintf(path + length, SCRATCH_PATH_SIZE - length, "/%s", name);
	}
	return fd;
}

int scratch_find(const char *name, char path[SCRATCH_PATH_SIZE])
{
	int directory = open_directory(name, false, path);

	return directory < 0 ? directory : sys(close, directory);
}

static int create(const char *name, unsigned type, char path[SCRATCH_PATH_SIZE])
{
	int err, directory = open_directory(name, true, path);

	if (directory < 0)
		return directory;
	err = type == S_IFDIR ? sys(mkdirat, directory, name, S_IRWXU)
			      : sys(mknodat, directory, name, S_IFREG | S_IRUSR | S_IWUSR, 0);
	sys(close, directory);
	return err == -EEXIST ? 0 : err;
}

int scratch_create(const char *name, unsigned type, char path[SCRATCH_PATH_SIZE])
{
	int err = -ENOENT;

	/* Until it has an entry, another process may remove the directory. */
	for (int attempt = 0; err == -ENOENT && attempt < MAX_NAMES_TRIED; attempt++)
		err = create(name, type, path);
	return err;
}

unsigned scratch_namespace(const char *kind)
{
	struct stat status;
	char path[48];

	snprintf(path, sizeof(path), "/proc/thread-self/ns/%s", kind);
	return stat(path, &status) ? 0 : status.st_ino;
}
