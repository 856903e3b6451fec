#include "shm/shared.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/fd_passing.h"
#include "base/sys.h"

/* Changes with the layout of anything in a link, as does the prefix of our names. */
#define GREETING "urcm link 2"

enum { SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL };

static void *map(struct shared *at, int flags, int fd)
{
	void *memory = mmap(at, sizeof(*at), PROT_READ | PROT_WRITE, flags, fd, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

struct shared *shared_reserve(void)
{
	return map(NULL, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

void shared_clear(struct shared *shared)
{
	map(shared, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1);
}

int shared_offer(struct shared *shared, int socket)
{
	int err, fd = sys(memfd_create, "urcm-link", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0)
		return fd;
	err = sys(ftruncate, fd, sizeof(*shared));
	if (!err)
		err = sys(fcntl, fd, F_ADD_SEALS, (long)SEALS);
	if (!err)
		err = map(shared, MAP_SHARED | MAP_FIXED, fd)
			      ? fd_send(socket, GREETING, sizeof(GREETING), fd)
			      : -errno;
	sys(close, fd);
	return err;
}

/* Memory that could shrink, or run out of huge pages, would let the peer send us SIGBUS. */
static bool is_safe_to_map(int fd)
{
	int seals = sys(fcntl, fd, F_GET_SEALS, 0L);
	struct statfs file_system;
	struct stat file;

	return seals > 0 && (seals & (SEALS | F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) == SEALS &&
	       !fstatfs(fd, &file_system) && file_system.f_type == TMPFS_MAGIC &&
	       !fstat(fd, &file) && file.st_size == sizeof(struct shared);
}

int shared_accept(struct shared *shared, int socket)
{
	char greeting[sizeof(GREETING)];
	int fd = fd_receive(socket, greeting, sizeof(greeting));
	bool is_good;

	if (fd < 0)
		return fd;
	is_good = memcmp(greeting, GREETING, sizeof(GREETING)) == 0 && is_safe_to_map(fd) &&
		  map(shared, MAP_SHARED | MAP_FIXED, fd);
	sys(close, fd);
	return is_good ? 0 : -EPROTO;
}
