/* Loading a library that is too involved for a private copy, because it needs others. */
#pragma once

/*
 * As dlopen() with RTLD_LOCAL, which keeps the library's names from the program. In addition, the
 * library and its dependencies call each other's functions, even if the program has others with
 * those names. Libraries that were loaded already are left as they are.
 * Returns a handle, or NULL.
 */
void *rebind_open(const char *soname);
