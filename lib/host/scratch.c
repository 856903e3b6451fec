#include "host/scratch.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/sys.h"

const char *scratch_parent(void)
{
	const char *parent = secure_getenv("TMPDIR");

	return parent && parent[0] == '/' && !strpbrk(parent, "*?[{\\") &&
			       strlen(parent) < SCRATCH_PATH_SIZE - SCRATCH_NAME_SIZE
		       ? parent
		       : P_tmpdir;
}

int scratch_open(const char *path)
{
	int fd = sys(openat, AT_FDCWD, path, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || (!fstat(fd, &status) && status.st_uid == geteuid() &&
		       !(status.st_mode & (S_IRWXG | S_IRWXO))))
		return fd;
	sys(close, fd);
	return -EACCES;
}
