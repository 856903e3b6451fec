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
#define STATUS_GREETING "urcm status 3"

enum { STATUS_LINE_SIZE = 256 };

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

/* These hold the control lock. The loop is running, and starting again does nothing. */
int status_start(void);
void status_stop(void);

/* Add a record to the report that is being written. */
void status_put(struct status_record *record, const char *state);
