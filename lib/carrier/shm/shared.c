#include "carrier/shm/shared.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/fd_passing.h"
#include "base/signals.h"
#include "base/sys.h"

#define GREETING_START "urcm link "

enum { SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL };

struct greeting {
	char start[sizeof(GREETING_START) - 1], format[2];
};

static const struct greeting our_greeting = { GREETING_START, { '0' + LINK_FORMAT } };

static int map(int fd, size_t size, void **memory)
{
	int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
	void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);

	if (mapped == MAP_FAILED)
		return -errno;
	*memory = mapped;
	return 0;
}

int shared_create(const char *name, size_t size, void **memory)
{
	int err, fd = sys(memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	sigset_t old;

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

int shared_make_private(struct shared **shared)
{
	void *memory = NULL;
	int err = map(-1, sizeof(**shared), &memory);

	*shared = memory;
	return err;
}

int shared_offer(struct shared **shared, int socket)
{
	void *memory = NULL;
	int err, fd = shared_create("urcm-link", sizeof(**shared), &memory);

	if (fd < 0)
		return fd;
	*shared = memory;
	err = fd_send(socket, &our_greeting, sizeof(our_greeting), fd);
	sys(close, fd);
	return err;
}

int shared_accept(struct shared **shared, int socket)
{
	struct greeting greeting;
	void *memory = NULL;
	int err, fd = fd_receive(socket, &greeting, sizeof(greeting));

	if (fd < 0)
		return fd;
	if (memcmp(&greeting, &our_greeting, sizeof(greeting)) == 0)
		err = shared_map(fd, sizeof(**shared), &memory);
	else if (memcmp(greeting.start, GREETING_START, sizeof(greeting.start)) == 0)
		err = -EPROTONOSUPPORT;
	else
		err = -EPROTO;
	sys(close, fd);
	*shared = memory;
	return err;
}
