/*
 * What a process tells urcm ls. It holds the name status/RANDOM, and sends each caller of its own
 * user, or root, a greeting and a memfd full of records. So it never waits for the reader.
 */
#pragma once

#include "base/list.h"
#include "inspect/drops.h"
#include "wire/address.h"

/* Changes with the layout of a record. */
#define STATUS_GREETING "urcm status 1"

enum status_kind { STATUS_PROCESS, STATUS_ID, STATUS_QP };

/* Each kind fills in what it has, and leaves the rest zero. */
struct status_record {
	uint16_t kind;
	uint16_t slot; /* of the peer, if there is a remote address */
	uint32_t qpn, remote_qpn;
	uint32_t port_space, qp_type;
	char state[20];
	union address local, remote;
	uint64_t sent_bytes, received_bytes, resent;
	uint64_t drops[DROP_REASON_COUNT];
};

/* The rest is used under the engine lock. */

struct status_source {
	struct list node;
	void (*describe)(void); /* calls status_put() for each of its objects */
};

/* Adding one again does nothing. */
void status_add_source(struct status_source *source);
void status_put(struct status_record *record, const char *state);

/* The loop is running. Does nothing a second time. */
int status_start(void);
