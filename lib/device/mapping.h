/* Checking a range of the program's address space, without touching or pinning it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Returns -EFAULT unless all of the range is mapped, readable and, if asked, writable. */
int mapping_check(void *address, size_t length, bool for_writing);
