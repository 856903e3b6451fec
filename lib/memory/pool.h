/*
 * Small objects of one size, for code that may be running within malloc() or free() and so cannot
 * call them. Calls hold the pins' lock. A pool's memory is never given back.
 */
#pragma once

#include "memory/mapping.h"

/*
 * The range that the program's system call is about to unmap or replace, or an empty one. It may
 * have holes, and whatever we mapped in one of those would be destroyed.
 */
extern struct range doomed;

static inline bool is_doomed(uintptr_t start, size_t length)
{
	return start < doomed.end && doomed.start < start + length;
}

/* Map @length bytes elsewhere, with no rights. Returns their address, or -errno. */
long reserve_outside_doomed(size_t length);

struct pool {
	size_t object_size;
	void *first_free;
};

/* Returns an uninitialised object, or NULL. */
void *pool_take(struct pool *pool);
void pool_give_back(struct pool *pool, void *object);
