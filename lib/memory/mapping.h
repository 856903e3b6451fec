/* Looking at the program's address space. No byte changes, and nothing here calls malloc(). */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

/* The addresses from @start up to, but not including, @end. */
struct range {
	uintptr_t start, end;
};

static inline uintptr_t page_down(uintptr_t address)
{
	return address & -(uintptr_t)getpagesize();
}

static inline uintptr_t page_up(uintptr_t address)
{
	return page_down(address + getpagesize() - 1);
}

/* The whole pages that hold @length bytes from @start. */
static inline struct range pages_of(uintptr_t start, size_t length)
{
	return (struct range){ page_down(start),
			       length ? page_up(start + length) : page_down(start) };
}

struct mapping {
	uintptr_t start, end;
	uint64_t inode, file_offset;
	bool is_readable, is_writable, is_shared;
};

/*
 * The mapping that holds @address. Returns -EFAULT if there is none, or -EAGAIN without /proc or a
 * free descriptor.
 */
int mapping_find(uintptr_t address, struct mapping *mapping);

/* The first of @pages that is not mapped, or their end. This cannot fail. */
uintptr_t mapping_first_hole(struct range pages);

/*
 * Returns -EFAULT unless all of the range is mapped, readable and, if asked, writable. A page that
 * lies past the end of its file is not readable. Some pages may become resident.
 */
int mapping_check(void *address, size_t length, bool for_writing);

/* Make each page of the range resident. Returns -EFAULT where an access would raise a signal. */
int mapping_fault_in(uintptr_t start, size_t length, bool for_writing);
