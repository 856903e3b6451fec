/* Finding the libraries that we load: the system's, or in the binary tarball those that it has. */
#pragma once

/* As dlopen(), for the library that the system knows as @soname. */
void *dependency_open(const char *soname, int flags);
