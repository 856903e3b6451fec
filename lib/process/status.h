/*
 * What a process tells urcm ls. It holds the name status/RANDOM, and sends each caller of its own
 * user, or root, a greeting and a memfd full of records. So it never waits for the reader.
 *
 * urcm inject then sends a fault, and is answered with a complaint, which is empty for success.
 * Each is a string in STATUS_LINE_SIZE bytes.
 */
#pragma once

#include "carrier/drops.h"
#include "runtime/name.h"
#include "wire/address.h"

/* Changes with the layout of a record. */
#define STATUS_GREETING "urcm status 2"

enum { STATUS_LINE_SIZE = 256, STATUS_MAX_CALLERS = 8 };

enum status_kind { STATUS_PROCESS, STATUS_ID, STATUS_QP };

/* Each kind fills in what it has, and leaves the rest zero. */
struct status_record {
	uint16_t kind;
	uint16_t peer; /* as in struct path, if there is a remote address */
	uint32_t qpn, remote_qpn;
	uint32_t port_space, qp_type;
	char state[20];
	union address local, remote;
	uint64_t sent_bytes, received_bytes, resent;
	uint64_t drops[DROP_REASON_COUNT];
};

/* The rest is used under the main lock. */

/* A connection that has had its report, and may yet send a fault. */
struct status_caller {
	struct status *status;
	struct watch *watch; /* NULL if this entry is free */
	int fd;
};

struct status {
	void (*describe)(struct status *status); /* set by the owner; calls status_put() */
	const char *(*inject)(
		const char *text); /* set by the software driver; returns a complaint */

	struct shard *shard;
	struct name name;
	int report_fd, report_error;
	struct status_caller callers[STATUS_MAX_CALLERS];
	unsigned caller_count; /* so far; a new one takes the place of the oldest */
};

/* The loop is running. Does nothing a second time. */
int status_start(struct status *status, struct shard *shard);
void status_stop(struct status *status);

void status_put(struct status *status, struct status_record *record, const char *state);
