/* Checking a range of the program's address space. Nothing is pinned, and no byte changes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 * Returns -EFAULT unless all of the range is mapped, readable and, if asked, writable. A page that
 * lies past the end of its file is not readable. Some pages may become resident.
 */
int mapping_check(void *address, size_t length, bool for_writing);

/* Make each page of the range resident. Returns -EFAULT where an access would raise a signal. */
int mapping_fault_in(uintptr_t start, size_t length, bool for_writing);
