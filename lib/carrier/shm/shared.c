#include "carrier/shm/shared.h"

#include <sys/mman.h>

#include "base/sys.h"
#include "carrier/sealed.h"

int shared_create(const char *name, size_t size, void **memory)
{
	int err, fd;

	if (!name)
		return sealed_map(-1, size, memory);
	fd = sealed_create(name, size);
	if (fd < 0)
		return fd;
	err = sealed_map(fd, size, memory);
	if (err)
		sys(close, fd);
	return err ?: fd;
}

int shared_map(int fd, size_t size, void **memory)
{
	return sealed_size(fd, (int)size) == (int)size ? sealed_map(fd, size, memory) : -EPROTO;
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
