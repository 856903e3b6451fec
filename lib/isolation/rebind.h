/* Changing which functions a loaded file calls, by writing to its global offset table. */
#pragma once

#include <stdint.h>

/*
 * Load a library that is too involved for a private copy, because it needs others.
 * As dlopen() with RTLD_LOCAL, which keeps the library's names from the program. In addition, the
 * library and its dependencies call each other's functions, even if the program has others with
 * those names. Libraries that were loaded already are left as they are.
 * Returns a handle, or NULL.
 */
void *rebind_open(const char *soname);

/* A function that a program or library imports, and what its calls are to reach instead. */
struct import {
	const char *name;
	void *replacement;
};

/* Redirect @imports, which end with a NULL name, in the file at @path. Returns 0 or -errno. */
int rebind_imports(const char *path, uintptr_t load_address, const struct import *imports);
