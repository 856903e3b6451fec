#include "memory/pool.h"

#include "memory/machine.h"

enum { BLOCK_BYTES = 64 << 10 };

struct range doomed;

/* This maps so much that the doomed range cannot overlap both ends, and keeps one end. */
long reserve_outside_doomed(size_t length)
{
	size_t spare = doomed.end - doomed.start + length;
	long start = machine_map(length + spare, PROT_NONE);

	if (is_kernel_error(start))
		return start;
	if (!is_doomed(start, length)) {
		kernel(munmap, start + length, spare);
		return start;
	}
	kernel(munmap, start, spare);
	return start + (long)spare;
}

static long map_block(void)
{
	long block = machine_map(BLOCK_BYTES, PROT_READ | PROT_WRITE);

	if (is_kernel_error(block) || !is_doomed(block, BLOCK_BYTES))
		return block;
	kernel(munmap, block, BLOCK_BYTES);
	block = reserve_outside_doomed(BLOCK_BYTES);
	if (is_kernel_error(block))
		return block;
	return kernel(mprotect, block, BLOCK_BYTES, PROT_READ | PROT_WRITE) ?: block;
}

static void grow(struct pool *pool)
{
	long block = map_block();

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
