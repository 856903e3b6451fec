#include "carrier/shm/shared.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/signals.h"
#include "base/sys.h"

enum { SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL };

static int map(int fd, size_t size, void **memory)
{
	int flags = fd < 0 ? MAP_SHARED | MAP_ANONYMOUS : MAP_SHARED;
	void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);

	if (mapped == MAP_FAILED)
		return -errno;
	*memory = mapped;
	return 0;
}

int shared_create(const char *name, size_t size, void **memory)
{
	sigset_t old;
	int err, fd;

	if (!name)
		return map(-1, size, memory);
	fd = sys(memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0)
		return fd;
	signals_hold_for_write(&old);
	err = signals_release_after_write(&old, sys(ftruncate, fd, size));
	if (!err)
		err = sys(fcntl, fd, F_ADD_SEALS, (long)SEALS);
	if (!err)
		err = map(fd, size, memory);
	if (err)
		sys(close, fd);
	return err ? err : fd;
}

/* Memory that could shrink, or run out of huge pages, would let the peer send us SIGBUS. */
static bool is_safe_to_map(int fd, size_t size)
{
	int seals = sys(fcntl, fd, F_GET_SEALS, 0L);
	struct statfs file_system;
	struct stat file;

	return seals > 0 && (seals & (SEALS | F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) == SEALS &&
	       !fstatfs(fd, &file_system) && file_system.f_type == TMPFS_MAGIC &&
	       !fstat(fd, &file) && file.st_size == (off_t)size;
}

int shared_map(int fd, size_t size, void **memory)
{
	return is_safe_to_map(fd, size) ? map(fd, size, memory) : -EPROTO;
}

void shared_unmap(struct shared *shared)
{
	if (shared)
		munmap(shared, sizeof(*shared));
}

void shared_discard_ring(struct shared *shared)
{
	size_t start = roundup(offsetof(struct shared, ring.data), (size_t)getpagesize());

	sys(madvise, (uint8_t *)shared + start, sizeof(*shared) - start, MADV_REMOVE);
}
