/* Packets that we could not use or could not send. Each is counted and logged. */
#pragma once

#include "base/util.h"
#include "wire/path.h"

enum drop_reason {
	DROP_BAD_ICRC,
	DROP_MALFORMED,
	DROP_NO_RECEIVER,
	DROP_WRONG_SENDER,
	DROP_UNEXPECTED,
	DROP_BAD_PKEY,
	DROP_INJECTED,	   /* by URCM_FAULT */
	DROP_PEER_STALLED, /* a datagram for a process of this host that has stopped reading */
	DROP_NO_ROOM,	   /* it had to wait, and memory was short or its backlog was full */
	DROP_REASON_COUNT
};

/* The process's totals. Any thread may add to them. */
extern _Atomic uint64_t drop_counts[DROP_REASON_COUNT];

void drop_packet(enum drop_reason reason, const struct path *path);

const char *drop_name(enum drop_reason reason);
