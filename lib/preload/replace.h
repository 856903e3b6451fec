/* Replacing libc's calls in a preloaded library. */
#pragma once

#include <dlfcn.h>
#include <string.h>

#include "base/util.h"

/* The symbol for libc's @name, as a string. compat/time64_names.h lists those that differ. */
#define LIBC_SYMBOL(name) SECOND_ARGUMENT(TIME64_NAME_##name, #name, )
#define SECOND_ARGUMENT(...) PICK_SECOND(__VA_ARGS__)
#define PICK_SECOND(first, second, ...) second

/* Begins the definition of @name. It has another name in C, so libc's headers cannot object. */
#define REPLACE(type, name, ...)                                                                   \
	EXPORT type replaced_##name(__VA_ARGS__) __asm__(LIBC_SYMBOL(name));                       \
	type replaced_##name(__VA_ARGS__)

/* The version to use of a call that also has an older one, which behaves differently; or NULL. */
static inline const char *current_version(const char *name)
{
	static const char *const versions[][2] = {
		{ "glob", "GLIBC_2.27" },      { "glob64", "GLIBC_2.27" },
		{ "nftw", "GLIBC_2.3.3" },     { "nftw64", "GLIBC_2.3.3" },
		{ "realpath", "GLIBC_2.3" },
#ifdef __i386__
		{ "__lxstat64", "GLIBC_2.2" }, { "__xstat64", "GLIBC_2.2" },
		{ "dlopen", "GLIBC_2.1" },     { "fopen", "GLIBC_2.1" },
		{ "scandir64", "GLIBC_2.2" },
#endif
	};

	for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
		if (strcmp(name, versions[i][0]) == 0)
			return versions[i][1];
	return NULL;
}

static inline bool in_same_library(const void *a, const void *b)
{
	Dl_info first, second;

	return dladdr(a, &first) && dladdr(b, &second) && first.dli_fbase == second.dli_fbase;
}

/*
 * In older glibc, such as 2.28, RTLD_NEXT finds the oldest version of a call. dlvsym() finds the
 * current one, but would pass over another preloaded library's replacement.
 */
static inline void *find_next(const char *name)
{
	const char *version = current_version(name);
	void *current = version ? dlvsym(RTLD_NEXT, name, version) : NULL;
	void *next = dlsym(RTLD_NEXT, name);

	return current && in_same_library(current, next) ? current : next;
}

static inline void *next_definition(void *_Atomic *known, const char *name)
{
	if (!*known)
		*known = find_next(name);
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
