/* Staying behind as the program's parent, to judge its whole process tree when it ends. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What --require-traffic exits with, if the program has succeeded without moving any. */
enum { EXIT_NO_TRAFFIC = 67 };

struct verdicts {
	bool prints_summary, requires_traffic, has_seed;
	uint32_t seed; /* of --chaos */
};

/* Fork, and return in the child. The parent passes signals on, and ends as the child does. */
void supervise(struct verdicts verdicts);
