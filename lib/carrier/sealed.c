#include "carrier/sealed.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/signals.h"
#include "base/sys.h"

enum { SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL };

int sealed_create(const char *name, size_t size)
{
	int err, fd = sys(memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	sigset_t old;

	if (fd < 0)
		return fd;
	signals_hold_for_write(&old);
	err = signals_release_after_write(&old, sys(ftruncate, fd, size));
	if (!err)
		err = sys(fcntl, fd, F_ADD_SEALS, (long)SEALS);
	if (err)
		sys(close, fd);
	return err ?: fd;
}

/* A file of huge pages is refused too, because running out of those also raises SIGBUS. */
int sealed_size(int fd, int most)
{
	int seals = sys(fcntl, fd, F_GET_SEALS, 0L);
	struct statfs file_system;
	struct stat file;

	if (seals < 0 || (seals & (SEALS | F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != SEALS ||
	    fstatfs(fd, &file_system) || file_system.f_type != TMPFS_MAGIC || fstat(fd, &file) ||
	    file.st_size > most)
		return -EPROTO;
	return (int)file.st_size;
}

int sealed_map(int fd, size_t size, void **memory)
{
	int flags = fd < 0 ? MAP_SHARED | MAP_ANONYMOUS : MAP_SHARED;
	void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);

	if (mapped == MAP_FAILED)
		return -errno;
	*memory = mapped;
	return 0;
}
