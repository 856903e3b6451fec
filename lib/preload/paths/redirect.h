/* Translating the paths of the devices' nodes and sysfs directories into paths in our own tree. */
#pragma once

/* Small, since programs open files on small stacks too. */
enum { MAX_REDIRECTED = 512 };

/*
 * Returns @path itself if it is not one of those. Otherwise returns @buffer, which then holds the
 * tree's root followed by @path. Leaves errno unchanged.
 */
const char *redirect(const char *path, char buffer[MAX_REDIRECTED]);
