/*
 * A port's counters, which all of a user's processes in one network namespace share.
 *
 * They are kept in a small file, which the first program to read a counter creates. Until then
 * nothing is written. A process adds its own figures when it is asked for its status, and when it
 * exits. These calls need no lock.
 */
#pragma once

#include <infiniband/verbs.h>

enum counter {
	COUNTER_SENT_BYTES, /* of payload */
	COUNTER_RECEIVED_BYTES,
	COUNTER_SENT_PACKETS,
	COUNTER_RECEIVED_PACKETS,
	COUNTER_SEND_DISCARDS,
	COUNTER_RECEIVE_ERRORS,
	COUNTER_BAD_PKEYS,
	COUNTER_COUNT
};

struct counters {
	uint64_t of[COUNTER_COUNT];
};

/* Create the file of the device @guid, unless it exists. */
int counters_create(__be64 guid);

/* Add @more, and set *@totals to the result. Returns -ENOENT if there is no file yet. */
int counters_add(__be64 guid, const struct counters *more, struct counters *totals);
