/* The files that the kernel would provide for the RDMA devices, as a list in memory. */
#pragma once

#include <stddef.h>

/*
 * Each entry is a kind, a path without its leading slash, a NUL, a text and a NUL. The text is a
 * file's contents or a symlink's target.
 */
enum listing_kind { LISTING_FILE = 'f', LISTING_DIRECTORY = 'd', LISTING_SYMLINK = 'l' };

struct listing {
	char *entries;
	size_t size;
};

/* Describe the devices as verbs show them now. Returns 0 or -errno. Always free the entries. */
int listing_make(struct listing *listing);
