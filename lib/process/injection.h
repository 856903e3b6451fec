/* What urcm inject asks of a running process. */
#pragma once

#include "carrier/tap/fault_plan.h"

enum injection_kind {
	/* These are for the device that is named, or for all. */
	INJECT_PORT_DOWN,
	INJECT_PORT_UP,
	INJECT_FATAL,
	INJECT_REMOVAL,
	INJECT_ADDR_CHANGE,
	INJECT_UNREACHABLE,
	/* These are for one QP. */
	INJECT_QP_ERROR,
	INJECT_CUT,
	/* A new plan in place of URCM_FAULT's. */
	INJECT_PLAN,
};

struct injection {
	enum injection_kind kind;
	const char *device; /* within the text, or NULL */
	uint32_t qpn;
	struct fault_plan plan;
};

/* Returns NULL, or what is wrong with @text. */
const char *injection_read(struct injection *injection, const char *text);

/* Do what @text asks, under the control lock. Returns NULL, or why it cannot be done. */
const char *injection_carry_out(const char *text);
