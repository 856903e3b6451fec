/*
 * A tree never changes: its name contains a checksum of its contents, and a change of the devices
 * leads to another tree. All of a user's processes that see the same devices therefore share one.
 * No process removes it. Each writes it once, with the same bytes, so writers cannot conflict.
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
#include "preload/paths/listing.h"

enum { MAX_NAMES_TRIED = 16 };

/* Returns the root's descriptor or -errno. A name that another user controls is passed over. */
static int open_root(char root[SCRATCH_PATH_SIZE], uint32_t checksum, bool *is_new)
{
	for (int attempt = 0; attempt < MAX_NAMES_TRIED; attempt++) {
		int err, fd;

		snprintf(root, SCRATCH_PATH_SIZE, "%s/urcm-%u-%08x-%d", scratch_parent(), geteuid(),
			 checksum, attempt);
		err = sys(mkdirat, AT_FDCWD, root, S_IRWXU);
		if (err && err != -EEXIST)
			return err;
		*is_new = !err;
		fd = scratch_open(root);
		if (fd >= 0 || fd == -EMFILE || fd == -ENFILE)
			return fd;
	}
	return -EACCES;
}

/* Create every directory that @path passes through. A failure shows when @path is created. */
static void make_parents(int top, char *path)
{
	for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
		*slash = '\0';
		sys(mkdirat, top, path, S_IRWXU);
	}
}

/* The file is not truncated, because another process may be reading it. */
static int write_file(int top, const char *path, const char *text)
{
	int fd = sys(openat, top, path, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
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
				      : sys(mkdirat, top, path, S_IRWXU);
	return err == -EEXIST ? 0 : err;
}

static int write_entries(int top, const struct listing *listing)
{
	char *entry = listing->entries;
	int err = 0;

	while (!err && entry < listing->entries + listing->size) {
		char *path = entry + 1, *text = path + strlen(path) + 1;

		err = create(top, entry[0], path, text);
		if (err == -ENOENT) {
			make_parents(top, path);
			err = create(top, entry[0], path, text);
		}
		entry = text + strlen(text) + 1;
	}
	return err;
}

static int write_tree(char root[SCRATCH_PATH_SIZE], const struct listing *listing)
{
	/* The checksum of the root that this process has written last. */
	static _Atomic uint32_t written;
	bool is_new = false;
	int top = open_root(root, libdeflate_crc32(0, listing->entries, listing->size), &is_new);
	uint32_t checksum = libdeflate_crc32(0, root, strlen(root));
	int err = 0;

	if (top < 0)
		return top;
	if (is_new || written != checksum)
		err = write_entries(top, listing);
	written = err ? 0 : checksum;
	sys(close, top);
	return err;
}

bool tree_find(char root[SCRATCH_PATH_SIZE])
{
	static atomic_flag has_warned = ATOMIC_FLAG_INIT;
	struct listing listing;
	int query_err = listing_make(&listing);
	int err = query_err ? query_err : write_tree(root, &listing);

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
			 root, strerror(-err));
	return false;
}
