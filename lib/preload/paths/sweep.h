/*
 * Keeping $TMPDIR clean. Each process has a directory of its own for its trees, which it removes
 * when it exits. A process may also end by a signal or _exit(), so each sweeps up after the others.
 */
#pragma once

#include "host/scratch.h"

/* Set @path to this process's directory, and create that unless it exists. Returns 0 or -errno. */
int sweep_claim_directory(char path[SCRATCH_PATH_SIZE]);
