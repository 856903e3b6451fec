/*
 * Under --strict, where each of the program's objects was created and destroyed. A destroyed
 * object's memory is kept for a while, so that a later use of it can be recognised and refused.
 * Otherwise each call here costs one branch. Any thread may call these, under any of our locks.
 */
#pragma once

#include "strict/report.h"

struct object_type {
	const char *name;
	void (*free)(void *object);
	/* Optional: how many events about it the program has fetched and not acknowledged. */
	unsigned (*count_unacked)(const void *object);
	bool is_event; /* it is acknowledged rather than destroyed */
};

/* For the functions below. */
void lifetime_record(const struct object_type *type, void *object);
bool lifetime_keep(void *object);
int lifetime_look_up(const void *object);
void lifetime_drop(const void *object);

static inline void lifetime_begin(const struct object_type *type, void *object)
{
	if (strict_is_on())
		lifetime_record(type, object);
}

/* Free the object, now or later. */
static inline void lifetime_end(const struct object_type *type, void *object)
{
	if (!strict_is_on() || !lifetime_keep(object))
		type->free(object);
}

/* If @object has been destroyed, report its use and return -EINVAL. */
static inline int lifetime_check(const void *object)
{
	return strict_has(STRICT_USE_AFTER_DESTROY) ? lifetime_look_up(object) : 0;
}

/* Stop tracking an object, such as one that is the library's to destroy. */
static inline void lifetime_forget(const void *object)
{
	if (strict_is_on())
		lifetime_drop(object);
}

/* Where a live object was created, or an empty backtrace. */
const struct backtrace *lifetime_origin(const void *object);
