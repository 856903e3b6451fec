/* Standing in for libc's calls. */
#pragma once

#include <dlfcn.h>

#include "base/util.h"

/* Begins the definition of @name. It has another name in C, so libc's headers cannot object. */
#define REPLACE(type, name, ...)                                                                   \
	EXPORT type replaced_##name(__VA_ARGS__) __asm__(#name);                                   \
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
		(__typeof__(like) *)next_definition(&known, #name);                                \
	})

/* The same, within or after the definition of its replacement. */
#define NEXT(name) NEXT_LIKE(name, replaced_##name)

/* For macros that take a list in brackets. */
#define UNWRAP(...) __VA_ARGS__
