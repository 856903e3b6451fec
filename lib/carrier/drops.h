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
	DROP_INJECTED,	   /* by URCM_FAULT */
	DROP_PEER_STALLED, /* a datagram for a process of this host that has stopped reading */
	DROP_REASON_COUNT
};

/* Any thread may use these. */
struct drops {
	_Atomic uint64_t counts[DROP_REASON_COUNT];
};

void drop_packet(struct drops *drops, enum drop_reason reason, const struct path *path);

const char *drop_name(enum drop_reason reason);
