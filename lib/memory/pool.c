#include "memory/pool.h"

#include "memory/machine.h"

enum { BLOCK_BYTES = 64 << 10 };

static void grow(struct pool *pool)
{
	long block = machine_map(BLOCK_BYTES, PROT_READ | PROT_WRITE);

	for (size_t i = 0; !is_kernel_error(block) && i < BLOCK_BYTES / pool->object_size; i++)
		pool_give_back(pool, (char *)block + i * pool->object_size);
}

void *pool_take(struct pool *pool)
{
	void **object;

	if (!pool->first_free)
		grow(pool);
	object = pool->first_free;
	if (object)
		pool->first_free = *object;
	return object;
}

void pool_give_back(struct pool *pool, void *object)
{
	*(void **)object = pool->first_free;
	pool->first_free = object;
}
