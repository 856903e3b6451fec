/* The calls and work requests that --fault is to fail, each chosen by its turn in the process. */
#pragma once

#include <infiniband/verbs.h>

#include "base/calls.h"
#include "base/util.h"

#define FAILURE_EVERY UINT32_MAX

/* What is counted: each call, as its enum call, and these two. */
enum { FAILURE_SEND = CALL_COUNT, FAILURE_RECV, FAILURE_KIND_COUNT };

struct failure_plan {
	struct failure {
		uint32_t turn; /* from 1; or FAILURE_EVERY; or 0 for none */
		int error;     /* an errno, or for a work request an enum ibv_wc_status */
	} of[FAILURE_KIND_COUNT];
};

/* Read what follows "fail" in an item of --fault. Returns NULL, or what is wrong with it. */
const char *failure_read(const char **text, struct failure_plan *plan);

/* Replace the process's plan, and count from 0. Returns whether the new one fails anything. */
bool failures_set(const struct failure_plan *plan);

/* Whether some plan has asked for work requests to fail. */
bool failures_include_requests(void);

/* Count one more of @kind. Returns the error that it is to fail with, or 0. */
int failures_take(unsigned kind);
