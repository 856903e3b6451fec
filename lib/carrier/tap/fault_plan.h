/* The faults that URCM_FAULT and urcm run --fault ask for, read from their text. No I/O. */
#pragma once

#include "base/failures.h"
#include "wire/mad.h"

#define FAULT_EVERY UINT64_MAX

struct fault_plan {
	double loss, reorder, duplicate; /* chances from 0 to 1 */
	uint64_t delay_ns;
	bool has_seed;
	uint32_t seed;
	/* How many are still to be dropped, of each CM message, and to be rejected. */
	uint64_t drops[MAD_APR + 1], rejections;
	unsigned reason;
	struct failure_plan failures;
};

/* Returns NULL, or what is wrong, and then *item is the start of the bad one in @text. */
const char *fault_plan_read(struct fault_plan *plan, const char *text, const char **item);
