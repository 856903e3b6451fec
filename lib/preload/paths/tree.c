/*
 * A tree is named after a checksum of its contents, so a change of the devices leads to another
 * tree, and only its counters are ever replaced. Threads that write one tree write the same bytes.
 */
#include "preload/paths/tree.h"

#include <fcntl.h>
#include <libdeflate.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/util.h"
#include "preload/paths/counter_files.h"
#include "preload/paths/listing.h"
#include "preload/paths/sweep.h"

enum { DIRECTORY_MODE = 0755, FILE_MODE = 0644 };

/* Create every directory that @path passes through. A failure shows when @path is created. */
static void make_parents(int top, char *path)
{
	for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
		*slash = '\0';
		sys(mkdirat, top, path, DIRECTORY_MODE);
	}
}

/* The file is not truncated, because another thread may be reading it. */
static int write_file(int top, const char *path, const char *text)
{
	int fd = sys(openat, top, path, O_WRONLY | O_CREAT | O_CLOEXEC, FILE_MODE);
	int written = fd < 0 ? fd : sys(write, fd, text, strlen(text));

	if (fd >= 0)
		sys(close, fd);
	if (written < 0)
		return written;
	return (size_t)written == strlen(text) ? 0 : -ENOSPC;
}

static int create(int top, enum listing_kind kind, const char *path, const char *text)
{
	int err;

	if (kind == LISTING_FILE)
		return write_file(top, path, text);
	err = kind == LISTING_SYMLINK ? sys(symlinkat, text, top, path)
				      : sys(mkdirat, top, path, DIRECTORY_MODE);
	return err == -EEXIST ? 0 : err;
}

static int write_tree(const char *root, const struct listing *listing)
{
	int err = 0, top = sys(openat, AT_FDCWD, root, O_DIRECTORY | O_CLOEXEC);
	char *entry = listing->entries;

	if (top < 0)
		return top;
	while (!err && entry < listing->entries + listing->size) {
		char *path = entry + 1, *text = path + strlen(path) + 1;

		err = create(top, entry[0], path, text);
		if (err == -ENOENT) {
			make_parents(top, path);
			err = create(top, entry[0], path, text);
		}
		entry = text + strlen(text) + 1;
	}
	sys(close, top);
	return err;
}

/* @wants_counters asks for their latest values. A new tree has those that were collected last. */
static int update_tree(char root[SCRATCH_PATH_SIZE], const struct listing *listing,
		       bool wants_counters)
{
	/* The checksum of the root that this process has written last. */
	static _Atomic uint32_t written;
	int err = sweep_claim_directory(root);
	uint32_t checksum;

	if (err)
		return err;
	sprintf(root + strlen(root), "/%08x", libdeflate_crc32(0, listing->entries, listing->size));
	checksum = libdeflate_crc32(0, root, strlen(root));
	err = sys(mkdirat, AT_FDCWD, root, DIRECTORY_MODE);
	if (wants_counters)
		counter_files_collect();
	if (err == -EEXIST && written == checksum)
		return wants_counters ? counter_files_write(root) : 0;
	written = 0;
	if (!err || err == -EEXIST)
		err = write_tree(root, listing) ?: counter_files_write(root);
	written = err ? 0 : checksum;
	return err;
}

EXPORT int urcm_write_device_files(const char *root)
{
	struct listing listing;
	int err = listing_make(&listing) ?: write_tree(root, &listing) ?: counter_files_write(root);

	free(listing.entries);
	return err;
}

bool tree_find(char root[SCRATCH_PATH_SIZE], bool wants_counters)
{
	static atomic_flag has_warned = ATOMIC_FLAG_INIT;
	struct listing listing;
	int query_err = listing_make(&listing);
	int err = query_err ? query_err : update_tree(root, &listing, wants_counters);

	free(listing.entries);
	if (!err || atomic_flag_test_and_set(&has_warned))
		return !err;
	if (query_err)
		log_warn("cannot query the device for its files (%s), so programs such as UCX will "
			 "not see it",
			 strerror(-err));
	else
		log_warn("cannot write the device's files in '%s' (%s), so programs such as UCX "
			 "will not see it; set TMPDIR",
			 scratch_parent(), strerror(-err));
	return false;
}
