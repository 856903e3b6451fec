/* Querying the user's processes, or all for root, for their listeners and connections. */
#pragma once

#include <glib.h>

#include "holders.h"
#include "process/status.h"

/* An id with its QP, or either one alone. A missing record is all zero. */
struct endpoint {
	struct status_record id, qp;
};

struct process {
	struct holder holder;
	bool has_answered;
	uint64_t drops[DROP_REASON_COUNT];
	GArray *endpoints;
};

/* Returns an array of struct process, sorted by pid. */
GArray *survey_take(void);
