/*
 * The files by which processes share memory. Their size is sealed, because a peer that could shrink
 * a mapped file could send us SIGBUS. Each call returns -errno on failure.
 */
#pragma once

#include <stddef.h>

/* Returns the descriptor of a new file of zeros. */
int sealed_create(const char *name, size_t size);

/* The size of a file from a peer; or -EPROTO if it is not such a file, or has more than @most. */
int sealed_size(int fd, int most);

/* With an @fd of -1, the memory belongs to no file. On failure *@memory is left alone. */
int sealed_map(int fd, size_t size, void **memory);
