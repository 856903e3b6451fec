#include "carrier/udp/port_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/signals.h"

/* Only the pages of entries that have been used take up memory. */
enum { MAX_ENTRIES = 1 << 17, SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL };

static size_t size_with(uint32_t entry_count)
{
	return sizeof(struct port_memory) + entry_count * sizeof(struct close_entry);
}

/* A file that could shrink would let another process send us SIGBUS. */
static int map(struct port_mapping *mapping, int fd)
{
	int seals = sys(fcntl, fd, F_GET_SEALS, 0L);
	struct stat file;
	uint32_t entry_count;
	void *memory;

	if (seals < 0 || (seals & SEALS) != SEALS || fstat(fd, &file) ||
	    file.st_size < (off_t)size_with(0) || file.st_size > (off_t)size_with(MAX_ENTRIES))
		return -EPROTO;
	entry_count = (file.st_size - size_with(0)) / sizeof(struct close_entry);
	memory = mmap(NULL, size_with(entry_count), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		return -errno;
	*mapping = (struct port_mapping){ fd, entry_count, memory };
	return 0;
}

int port_memory_map(struct port_mapping *mapping, int fd)
{
	int err = map(mapping, fd);

	if (err)
		descriptor_close(fd);
	return err;
}

/* A limit on the size of files leaves room for fewer entries. */
static int set_size(int fd)
{
	struct rlimit limit = { RLIM_INFINITY };
	size_t size;
	sigset_t old;

	getrlimit(RLIMIT_FSIZE, &limit);
	size = MAX(MIN(limit.rlim_cur, size_with(MAX_ENTRIES)), size_with(0));
	signals_hold_for_write(&old);
	return signals_release_after_write(&old, sys(ftruncate, fd, size));
}

int port_memory_create(struct port_mapping *mapping)
{
	int fd = descriptor_adopt(sys(memfd_create, "urcm-port", MFD_CLOEXEC | MFD_ALLOW_SEALING));
	int err = fd < 0 ? fd : set_size(fd);

	if (!err)
		err = sys(fcntl, fd, F_ADD_SEALS, (long)SEALS);
	if (!err)
		err = map(mapping, fd);
	if (err)
		descriptor_close(fd);
	else
		mapping->memory->created_ns = clock_now_ns();
	return err;
}

void port_memory_unmap(struct port_mapping *mapping)
{
	if (!mapping->memory)
		return;
	munmap(mapping->memory, size_with(mapping->entry_count));
	descriptor_close(mapping->fd);
	*mapping = (struct port_mapping){ 0 };
}
