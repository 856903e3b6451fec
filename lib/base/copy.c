#include "base/copy.h"

#include <string.h>

/*
 * Above this, the C library copies with a string instruction on x86, and some processors run that
 * at half the speed when the lines are in another core's cache. A compiler that could see the limit
 * would use the same instruction.
 */
static const volatile size_t longest_piece = 2048;

void *copy_between_cores(void *to, const void *from, size_t size)
{
	size_t piece = longest_piece;

	for (; size > piece; size -= piece) {
		to = mempcpy(to, from, piece);
		from = (const uint8_t *)from + piece;
	}
	return mempcpy(to, from, size);
}
