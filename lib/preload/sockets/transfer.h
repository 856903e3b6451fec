/*
 * Attempts at the calls that move data. While nothing is queued in a bridge's Unix socket, its
 * owner can use the rsocket directly without reordering anything. In every other case the call is
 * libc's. The callers hold no lock.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/socket.h>

/* What an attempt returns, in place of a count of bytes or -errno, if libc is to make the call. */
enum { BY_LIBC = INT_MIN };

/* The total size of the buffers of @message. */
size_t message_size(const struct msghdr *message);

/* A plain call has one buffer and asks for nothing but data, so it needs no recvmsg(). */
ssize_t receive_directly(int fd, struct msghdr *message, int flags, bool is_plain);

/* The program is about to make a call that sees only the data in the Unix socket. */
void queue_announced_data(int fd);

ssize_t send_directly(int fd, const struct msghdr *message, int flags);
