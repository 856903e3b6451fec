/*
 * Keeping the pages of pins when the program releases them.
 *
 * An adapter goes on using a region's pages after the program has unmapped them. To do the same, we
 * move such pages to a mapping of our own just before the program's call, and keep them until the
 * region is deregistered. The call itself takes effect at once, as registration caches require.
 *
 * These functions may run within malloc() or free(), in any thread, with any of our locks held.
 */
#pragma once

#include <stddef.h>

#include "memory/machine.h"

/* MREMAP_DONTUNMAP of Linux 5.7, which older headers lack. */
enum { REMAP_DONTUNMAP = 4 };

/* Make any system call for the program. Returns its result or -errno, and leaves errno alone. */
long release_syscall(long number, const long arguments[MACHINE_SYSCALL_ARGUMENTS]);

/* A sanitizer's allocator will unmap this block, by a system call that we do not see. */
void release_freed_block(const void *start, size_t length);
