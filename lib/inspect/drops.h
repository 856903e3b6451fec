/* Packets that we could not use. Each is counted and logged, and none is answered. */
#pragma once

#include "wire/path.h"

enum drop_reason {
	DROP_BAD_ICRC,
	DROP_MALFORMED,
	DROP_NO_RECEIVER,
	DROP_WRONG_SENDER,
	DROP_UNEXPECTED,
	DROP_INJECTED, /* by URCM_FAULT, which also drops what we send */
	DROP_REASON_COUNT
};

/* These are used under the engine lock, and the call also under a lane's. */
extern uint64_t drop_counts[DROP_REASON_COUNT];
void drop_packet(enum drop_reason reason, const struct path *peer);

const char *drop_name(enum drop_reason reason);
