/*
 * A port's traffic counters, which all of a user's processes in one network namespace share.
 *
 * They are kept in a small file, which the first program to look at the device's files creates.
 * Until then nothing is written. A process adds its own traffic when it is asked for its status,
 * and when it exits. These calls need no lock.
 */
#pragma once

#include <infiniband/verbs.h>

#include "host/scratch.h"

/* In bytes of payload. */
struct counters {
	uint64_t sent, received;
};

/* Set @path to the directory of the device @guid's file, and create both unless they exist. */
int counters_create(__be64 guid, char path[SCRATCH_PATH_SIZE]);

/* Add @more, and set *@totals to the result. Returns -ENOENT if there is no file yet. */
int counters_add(__be64 guid, struct counters more, struct counters *totals);
