/* The files that the kernel would provide for the devices, as a small tree of ordinary files. */
#pragma once

#include <stdbool.h>

#include "host/scratch.h"

/*
 * Set @root to a directory that stands for "/" and describes the devices as they are now, writing
 * it if necessary. If that fails, warn once and return false. Any thread may call this.
 */
bool tree_find(char root[SCRATCH_PATH_SIZE], bool wants_counters);

/* For urcm hosts: write sys/ and dev/ in the directory @root, to stay. Returns 0 or -errno. */
int urcm_write_device_files(const char *root);
