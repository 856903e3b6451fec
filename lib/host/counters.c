#include "host/counters.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/sys.h"
#include "base/util.h"
#include "host/scratch.h"

/* Processes map the file and add atomically, so a stopped one holds up no other. */
struct shared_counters {
	_Atomic uint64_t of[COUNTER_COUNT];
};

static const char *name_file(__be64 guid, char name[SCRATCH_NAME_SIZE])
{
	snprintf(name, SCRATCH_NAME_SIZE, "counters-%u-%" PRIx64, scratch_namespace("net"),
		 be64toh(guid));
	return name;
}

static bool has_full_size(int fd)
{
	struct stat status;

	return !fstat(fd, &status) && status.st_size >= (off_t)sizeof(struct shared_counters);
}

int counters_create(__be64 guid)
{
	static const struct counters zero;
	char name[SCRATCH_NAME_SIZE], path[SCRATCH_PATH_SIZE];
	/* If two processes both append, the second one's zeros lie past the counters. */
	int fd = scratch_create(name_file(guid, name), S_IFREG, path)
			 ?: sys(openat, AT_FDCWD, path, O_WRONLY | O_APPEND | O_CLOEXEC);
	int written = 0;

	if (fd < 0)
		return fd;
	if (!has_full_size(fd))
		written = sys(write, fd, &zero, sizeof(zero));
	sys(close, fd);
	return MIN(written, 0);
}

int counters_add(__be64 guid, const struct counters *more, struct counters *totals)
{
	struct shared_counters *shared = MAP_FAILED;
	char name[SCRATCH_NAME_SIZE], path[SCRATCH_PATH_SIZE];
	int fd = scratch_find(name_file(guid, name), path)
			 ?: sys(openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
	int err = -ENOENT;

	if (fd < 0)
		return fd;
	if (has_full_size(fd)) {
		shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		err = shared == MAP_FAILED ? -errno : 0;
	}
	/* A file is removed when it has not been used for long. */
	futimens(fd, NULL);
	sys(close, fd);
	if (err)
		return err;
	for (enum counter i = 0; i < COUNTER_COUNT; i++)
		totals->of[i] = atomic_fetch_add(&shared->of[i], more->of[i]) + more->of[i];
	munmap(shared, sizeof(*shared));
	return 0;
}
