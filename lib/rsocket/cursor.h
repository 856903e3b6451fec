/* A position in the program's array of iovecs. */
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include "base/util.h"

struct cursor {
	const struct iovec *piece;
	size_t offset; /* within @piece */
	size_t done, left;
};

/* Returns -EINVAL for too many pieces or bytes, as the kernel does. */
int cursor_init(struct cursor *cursor, const struct iovec *pieces, size_t count);

/* Each of these advances the cursor by @size bytes, which must not exceed @left. */
void cursor_read(struct cursor *cursor, uint8_t *to, size_t size);
void cursor_write(struct cursor *cursor, const uint8_t *from, size_t size);
void cursor_skip(struct cursor *cursor, size_t size);
