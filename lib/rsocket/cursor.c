#include "rsocket/cursor.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <string.h>

int cursor_init(struct cursor *cursor, const struct iovec *pieces, size_t count)
{
	*cursor = (struct cursor){ .piece = pieces };
	if (count > IOV_MAX || (count && !pieces))
		return count > IOV_MAX ? -EINVAL : -EFAULT;
	for (size_t i = 0; i < count; i++) {
		if (pieces[i].iov_len > SSIZE_MAX - cursor->left)
			return -EINVAL;
		cursor->left += pieces[i].iov_len;
	}
	return 0;
}

/* Return the next contiguous bytes, at most *size of them, and subtract their count from *size. */
static struct iovec take(struct cursor *cursor, size_t *size)
{
	struct iovec run;

	assert(*size <= cursor->left);
	for (; cursor->offset == cursor->piece->iov_len; cursor->piece++)
		cursor->offset = 0;
	run.iov_base = (void *)((uintptr_t)cursor->piece->iov_base + cursor->offset);
	run.iov_len = MIN(*size, cursor->piece->iov_len - cursor->offset);
	cursor->offset += run.iov_len;
	cursor->done += run.iov_len;
	cursor->left -= run.iov_len;
	*size -= run.iov_len;
	return run;
}

void cursor_read(struct cursor *cursor, uint8_t *to, size_t size)
{
	while (size) {
		struct iovec run = take(cursor, &size);

		to = mempcpy(to, run.iov_base, run.iov_len);
	}
}

void cursor_write(struct cursor *cursor, const uint8_t *from, size_t size)
{
	while (size) {
		struct iovec run = take(cursor, &size);

		memcpy(run.iov_base, from, run.iov_len);
		from += run.iov_len;
	}
}

void cursor_skip(struct cursor *cursor, size_t size)
{
	while (size)
		take(cursor, &size);
}
