/* Loading a library that is too involved for a private copy, because it needs others. */
#pragma once

/*
 * As dlopen() with RTLD_LOCAL, which keeps the library's names from the program. In addition, where
 * the program has a function with the name of one of the library's, or of one that it needs, the
 * library does not get the program's. Libraries that were loaded already are left as they are.
 * Returns a handle, or NULL.
 */
void *rebind_open(const char *soname);
