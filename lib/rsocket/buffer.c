#include "rsocket/buffer.h"

#include <sys/mman.h>

struct ibv_mr *buffer_create(struct ibv_pd *pd, size_t size, unsigned access)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = memory == MAP_FAILED ? NULL : ibv_reg_mr(pd, memory, size, access);

	if (!mr && memory != MAP_FAILED)
		munmap(memory, size);
	return mr;
}

void buffer_destroy(struct ibv_mr *mr)
{
	struct ibv_mr old;

	if (!mr)
		return;
	old = *mr;
	if (!ibv_dereg_mr(mr))
		munmap(old.addr, old.length);
}
