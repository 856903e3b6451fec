/* Passing a descriptor over a Unix socket. Each call returns -errno on failure. */
#pragma once

#include <stddef.h>

/* Send a few bytes on a connection, and with them a copy of @passed_fd. */
int fd_send(int fd, const void *bytes, size_t size, int passed_fd);

/* Returns the descriptor that came with exactly @size bytes; -EAGAIN if they have not come yet. */
int fd_receive(int fd, void *bytes, size_t size);

enum { FD_MAX_PASSED = 4 };

/* The same for @count descriptors. The second gives 0, or keeps none of them. */
int fd_send_many(int fd, const void *bytes, size_t size, const int *passed_fds, unsigned count);
int fd_receive_many(int fd, void *bytes, size_t size, int *passed_fds, unsigned count);

/*
 * Read up to @size bytes, and leave them in the socket. Returns their length. *@passed_fd is a copy
 * of the descriptor that came with them; -EMFILE if no number was free; or -EPROTO if none came.
 */
int fd_peek(int fd, void *bytes, size_t size, int *passed_fd);
