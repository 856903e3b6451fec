/* Asking each process of ours for its listeners and connections. Root asks everybody's. */
#pragma once

#include <glib.h>

#include "holders.h"
#include "inspect/status.h"

/* An id with its QP, or either alone. What is missing is all zero. */
struct endpoint {
	struct status_record id, qp;
};

struct process {
	struct holder holder;
	bool has_answered;
	uint64_t drops[DROP_REASON_COUNT];
	GArray *endpoints;
};

/* An array of struct process, by pid. */
GArray *survey_take(void);
