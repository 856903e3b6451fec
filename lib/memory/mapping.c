/*
 * A range is checked page by page, or mapping by mapping, whichever is less work. The cost is
 * therefore bounded by the size of the range, however many other mappings the process has.
 */
#include "memory/mapping.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/sys.h"

/* Faulting in this many pages costs about as much as opening the list of mappings. */
enum { FEW_PAGES = 8 };

/* MADV_POPULATE_READ and MADV_POPULATE_WRITE of Linux 5.14, which older headers lack. */
enum { POPULATE_READ = 22, POPULATE_WRITE = 23 };

/* PROCMAP_QUERY's argument, from Linux 6.11. Valgrind expects all of it to be initialised. */
struct mapping_query {
	uint64_t size, query_flags, address;
	uint64_t start, end, rights, page_size, file_offset, inode;
	uint64_t unused[4];
};

enum { QUERY_READABLE = 1, QUERY_WRITABLE = 2, QUERY_SHARED = 8 };
#define MAPPING_QUERY _IOWR('f', 17, struct mapping_query)

/* An open /proc/thread-self/maps. /proc/self/maps is empty once the main thread has exited. */
struct mapping_list {
	int fd;
	size_t lines_left; /* before it would be cheaper to try the pages */
	char buffer[512];
	int used, filled; /* bytes of the buffer */
};

/* Have the kernel read a word, or atomically add 0 to it. The futex calls report a fault. */
static bool is_accessible(uintptr_t word, bool for_writing)
{
	uint32_t unused = 0;

	if (for_writing)
		return sys(futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0L, word,
			   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x7a5)) != -EFAULT;
	return sys(futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &unused, 0) != -EFAULT;
}

int mapping_fault_in(uintptr_t start, size_t length, bool for_writing)
{
	uintptr_t first_page = page_down(start);
	size_t size = start - first_page + length;

	if (!length ||
	    !sys(madvise, first_page, size, for_writing ? POPULATE_WRITE : POPULATE_READ))
		return 0;
	/* EINVAL may mean a missing right or an older kernel, so let each page decide. */
	for (size_t page = 0; page <= (size - 1) / getpagesize(); page++)
		if (!is_accessible(first_page + page * getpagesize(), for_writing))
			return -EFAULT;
	return 0;
}

static bool open_list(struct mapping_list *list, size_t most_lines)
{
	list->fd = sys(openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
	list->lines_left = most_lines;
	list->used = list->filled = 0;
	return list->fd >= 0;
}

static int query_mapping(int fd, uintptr_t address, struct mapping *mapping)
{
	struct mapping_query query = { .size = sizeof(query), .address = address };
	int err = sys(ioctl, fd, MAPPING_QUERY, &query);

	*mapping = (struct mapping){ .start = query.start,
				     .end = query.end,
				     .inode = query.inode,
				     .file_offset = query.file_offset,
				     .is_readable = query.rights & QUERY_READABLE,
				     .is_writable = query.rights & QUERY_WRITABLE,
				     .is_shared = query.rights & QUERY_SHARED };
	return err;
}

/* As much of the next line as fits. stdio would call malloc(). */
static bool read_line(struct mapping_list *list, char *line, size_t size)
{
	for (size_t length = 0; !length || list->buffer[list->used - 1] != '\n'; length++) {
		if (list->used == list->filled) {
			list->used = 0;
			list->filled = sys(read, list->fd, list->buffer, sizeof(list->buffer));
			if (list->filled <= 0)
				return false;
		}
		if (length < size - 1)
			line[length] = list->buffer[list->used];
		list->used++;
	}
	return true;
}

/* A line is "START-END RIGHTS OFFSET MAJOR:MINOR INODE PATH". Only the inode is in decimal. */
static bool read_mapping(struct mapping_list *list, struct mapping *mapping)
{
	char line[128] = "", *rest;

	if (!read_line(list, line, sizeof(line)))
		return false;
	mapping->start = strtoull(line, &rest, 16);
	mapping->end = strtoull(rest + 1, &rest, 16);
	mapping->is_readable = rest[1] == 'r';
	mapping->is_writable = rest[2] == 'w';
	mapping->is_shared = rest[4] == 's';
	mapping->file_offset = strtoull(rest + 5, &rest, 16);
	mapping->inode = strtoull(strchrnul(rest + 1, ' '), NULL, 10);
	return true;
}

/*
 * Find the mapping that contains @address, which is above those of earlier calls. Returns -EFAULT
 * if there is none, and -EAGAIN if the list has not given the answer within its budget of lines.
 */
static int find_mapping(struct mapping_list *list, uintptr_t address, struct mapping *mapping)
{
	int err = query_mapping(list->fd, address, mapping);

	if (!err || err == -ENOENT)
		return err ? -EFAULT : 0;
	while (list->lines_left && read_mapping(list, mapping)) {
		list->lines_left--;
		if (mapping->end > address)
			return mapping->start <= address ? 0 : -EFAULT;
	}
	return -EAGAIN;
}

int mapping_find(uintptr_t address, struct mapping *mapping)
{
	struct mapping_list list;
	int err;

	if (!open_list(&list, SIZE_MAX))
		return -EAGAIN;
	err = find_mapping(&list, address, mapping);
	sys(close, list.fd);
	return err;
}

/* MS_ASYNC does nothing but fail on a hole. */
static bool has_hole(uintptr_t first_page, uintptr_t end)
{
	return sys(msync, first_page, end - first_page, MS_ASYNC);
}

/* The first hole starts between pages.start and pages.end, and each step halves that span. */
uintptr_t mapping_first_hole(struct range pages)
{
	while (pages.start < pages.end) {
		uintptr_t middle = pages.start + page_down((pages.end - pages.start) / 2);

		if (has_hole(pages.start, middle + getpagesize()))
			pages.end = middle;
		else
			pages.start = middle + getpagesize();
	}
	return pages.end;
}

static int check_mappings(struct mapping_list *list, uintptr_t start, uintptr_t end,
			  bool for_writing)
{
	struct mapping mapping;

	for (; start < end; start = mapping.end) {
		int err = find_mapping(list, start, &mapping);

		if (err)
			return err == -EAGAIN ? mapping_fault_in(start, end - start, for_writing)
					      : err;
		if (!(for_writing ? mapping.is_writable : mapping.is_readable))
			return -EFAULT;
		/* If any page is past the end of the file, the last one is. */
		if ((mapping.inode || mapping.is_shared) &&
		    mapping_fault_in((mapping.end < end ? mapping.end : end) - 1, 1, false))
			return -EFAULT;
	}
	return 0;
}

/* Without the list, a large range is not made resident: we look for holes and try both ends. */
static int check_without_list(uintptr_t start, uintptr_t end, bool for_writing)
{
	if (has_hole(page_down(start), end) || mapping_fault_in(start, 1, for_writing))
		return -EFAULT;
	return mapping_fault_in(end - 1, 1, for_writing);
}

int mapping_check(void *address, size_t length, bool for_writing)
{
	uintptr_t start = (uintptr_t)address;
	size_t page_count = length / getpagesize();
	struct mapping_list list;
	int err;

	if (page_count <= FEW_PAGES)
		return mapping_fault_in(start, length, for_writing);
	if (!open_list(&list, page_count))
		return check_without_list(start, start + length, for_writing);
	err = check_mappings(&list, start, start + length, for_writing);
	sys(close, list.fd);
	return err;
}
