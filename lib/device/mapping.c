#include "device/mapping.h"

#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/sys.h"

/* Lines are like "7f00-7f80 rw-p ...", in order. With "c", reading is no cancellation point. */
static bool has_rights(uintptr_t start, uintptr_t end, bool for_writing)
{
	FILE *maps = fopen("/proc/self/maps", "rce");
	bool is_allowed = true;
	char line[2 * PATH_MAX];

	/* Without /proc there is no way to ask, and we take the program's word. */
	if (!maps)
		return true;
	while (is_allowed && start < end && fgets(line, sizeof(line), maps)) {
		char *rest;
		uintptr_t to = strtoull(line, &rest, 16) >= end ? 0 : strtoull(rest + 1, &rest, 16);

		if (to > start) {
			is_allowed = rest[for_writing ? 2 : 1] != '-';
			start = to;
		}
	}
	fclose(maps);
	return is_allowed;
}

int mapping_check(void *address, size_t length, bool for_writing)
{
	uintptr_t start = (uintptr_t)address, end = start + length;
	uintptr_t first_page = start - start % getpagesize();

	if (!length)
		return 0;
	/* MS_ASYNC does nothing but fail on a hole. */
	if (sys(msync, first_page, end - first_page, MS_ASYNC))
		return -EFAULT;
	return has_rights(start, end, for_writing) ? 0 : -EFAULT;
}
