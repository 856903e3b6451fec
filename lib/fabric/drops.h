/* Packets that we could not use. Each is counted and logged, and none is answered. */
#pragma once

#include "wire/path.h"

enum drop_reason {
	DROP_BAD_ICRC,
	DROP_MALFORMED,
	DROP_NO_RECEIVER,
	DROP_WRONG_SENDER,
	DROP_UNEXPECTED,
	DROP_REASON_COUNT
};

/* The caller holds the engine lock. */
void drop_packet(enum drop_reason reason, const struct path *from);
