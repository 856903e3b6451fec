/*
 * Making a library's functions start with a jump to a replacement. The original cannot be called.
 */
#pragma once

#include <stddef.h>

typedef void any_function(void);

struct patch {
	const char *name;
	any_function *replacement;
	const void *entry; /* patch_library() sets this to the function's address */
};

/*
 * Apply @count patches to the loaded library @soname, but leave alone each function that somebody
 * has patched already. Returns how many were applied, or -errno.
 */
int patch_library(const char *soname, struct patch *patches, size_t count);
