/* What the processes on the software device say of their objects, for urcm ls and --timeout. */
#pragma once

#include <glib.h>

#include "holders.h"
#include "process/status.h"

/* An id with its QP, or either one alone. A missing record is all zero. */
struct endpoint {
	struct status_record id, qp;
};

/* The enumerations in its records are within their ranges. */
struct process {
	struct holder holder;
	bool has_answered;
	uint64_t drops[DROP_REASON_COUNT];
	GArray *endpoints; /* of struct endpoint, by QP number */
	GArray *cqs;	   /* of struct status_cq */
	GArray *events;	   /* of struct status_events */
};

/* Ask this user's processes, or everyone's for root. Returns a struct process for each, by pid. */
GArray *survey_take(void);

/* Such as "2 CM events, of which the oldest is ESTABLISHED". The caller frees it. */
char *survey_events_text(const struct status_events *events);

/* NOLINTBEGIN(bugprone-macro-parentheses): @element is a name to declare */
#define for_each_element(type, element, array)                                                     \
	for (type *element = (type *)(array)->data;                                                \
	     (array)->len && element < &g_array_index(array, type, (array)->len); element++)
/* NOLINTEND(bugprone-macro-parentheses) */
