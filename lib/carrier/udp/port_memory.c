#include "carrier/udp/port_memory.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "carrier/sealed.h"

/* Only the pages of entries that have been used take up memory. */
enum { MAX_ENTRIES = 1 << 17 };

static size_t size_with(uint32_t entry_count)
{
	return sizeof(struct port_memory) + entry_count * sizeof(struct close_entry);
}

int port_memory_map(struct port_mapping *mapping, int fd)
{
	int size = sealed_size(fd, (int)size_with(MAX_ENTRIES)), header = (int)size_with(0);
	uint32_t entry_count = MAX(size - header, 0) / sizeof(struct close_entry);
	void *memory = NULL;
	int err = size < header ? -EPROTO : sealed_map(fd, size_with(entry_count), &memory);

	if (err)
		descriptor_close(fd);
	else
		*mapping = (struct port_mapping){ fd, entry_count, memory };
	return err;
}

/* A limit on the size of files leaves room for fewer entries. */
static size_t allowed_size(void)
{
	struct rlimit limit = { RLIM_INFINITY };

	getrlimit(RLIMIT_FSIZE, &limit);
	return MAX(MIN(limit.rlim_cur, size_with(MAX_ENTRIES)), size_with(0));
}

int port_memory_create(struct port_mapping *mapping)
{
	int fd = descriptor_adopt(sealed_create("urcm-port", allowed_size()));
	int err = fd < 0 ? fd : port_memory_map(mapping, fd);

	if (!err)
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
