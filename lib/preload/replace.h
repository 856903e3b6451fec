/* Standing in for libc's calls. */
#pragma once

#include <dlfcn.h>

#include "base/util.h"

/* The symbol for libc's @name, as a string. compat/time64_names.h lists those that differ. */
#define LIBC_SYMBOL(name) SECOND_ARGUMENT(TIME64_NAME_##name, #name, )
#define SECOND_ARGUMENT(...) PICK_SECOND(__VA_ARGS__)
#define PICK_SECOND(first, second, ...) second

/* Begins the definition of @name. It has another name in C, so libc's headers cannot object. */
#define REPLACE(type, name, ...)                                                                   \
	EXPORT type replaced_##name(__VA_ARGS__) __asm__(LIBC_SYMBOL(name));                       \
	type replaced_##name(__VA_ARGS__)

static inline void *next_definition(void *_Atomic *known, const char *name)
{
	if (!*known)
		*known = dlsym(RTLD_NEXT, name);
	return *known;
}

/* The function that the program would have called without us, which has the type of @like. */
#define NEXT_LIKE(name, like)                                                                      \
	__extension__({                                                                            \
		static void *_Atomic known;                                                        \
		(__typeof__(like) *)next_definition(&known, LIBC_SYMBOL(name));                    \
	})

/* The same, within or after the definition of its replacement. */
#define NEXT(name) NEXT_LIKE(name, replaced_##name)

/* For macros that take a list in brackets. */
#define UNWRAP(...) __VA_ARGS__
