/*
 * Small objects of one size, for code that may be running within malloc() or free() and so cannot
 * call them. The caller serialises all calls on a pool. Its memory is never given back.
 */
#pragma once

#include <stddef.h>

struct pool {
	size_t object_size;
	void *first_free;
};

/* Returns an uninitialised object, or NULL. */
void *pool_take(struct pool *pool);
void pool_give_back(struct pool *pool, void *object);
