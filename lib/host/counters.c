#include "host/counters.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/sys.h"
#include "base/util.h"

#define FILE_NAME ".totals"

/* Processes map the file and add atomically, so a stopped one holds up no other. */
struct shared_counters {
	_Atomic uint64_t sent, received;
};

static void name_directory(__be64 guid, char path[SCRATCH_PATH_SIZE])
{
	struct stat network = { 0 };

	stat("/proc/thread-self/ns/net", &network);
	snprintf(path, SCRATCH_PATH_SIZE, "%s/urcm-%u-counters-%jx-%" PRIx64, scratch_parent(),
		 geteuid(), (uintmax_t)network.st_ino, be64toh(guid));
}

static int open_file(const char *path, int flags)
{
	int fd, directory = scratch_open(path);

	if (directory < 0)
		return directory;
	fd = sys(openat, directory, FILE_NAME, O_RDWR | O_CLOEXEC | flags, S_IRUSR | S_IWUSR);
	sys(close, directory);
	return fd;
}

static bool has_full_size(int fd)
{
	struct stat status;

	return !fstat(fd, &status) && status.st_size >= (off_t)sizeof(struct shared_counters);
}

int counters_create(__be64 guid, char path[SCRATCH_PATH_SIZE])
{
	static const struct counters zero;
	int fd, written = 0;

	name_directory(guid, path);
	sys(mkdirat, AT_FDCWD, path, S_IRWXU);
	/* If two processes both append, the second one's zeros lie past the counters. */
	fd = open_file(path, O_CREAT | O_APPEND);
	if (fd < 0)
		return fd;
	if (!has_full_size(fd))
		written = sys(write, fd, &zero, sizeof(zero));
	sys(close, fd);
	return MIN(written, 0);
}

int counters_add(__be64 guid, struct counters more, struct counters *totals)
{
	struct shared_counters *shared = MAP_FAILED;
	char path[SCRATCH_PATH_SIZE];
	int fd, err = -ENOENT;

	name_directory(guid, path);
	fd = open_file(path, 0);
	if (fd < 0)
		return fd;
	if (has_full_size(fd)) {
		shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		err = shared == MAP_FAILED ? -errno : 0;
	}
	sys(close, fd);
	if (err)
		return err;
	totals->sent = atomic_fetch_add(&shared->sent, more.sent) + more.sent;
	totals->received = atomic_fetch_add(&shared->received, more.received) + more.received;
	munmap(shared, sizeof(*shared));
	return 0;
}
