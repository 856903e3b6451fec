/*
 * The tap wraps both carriers, to capture packets, to harm them as the user has asked, and to count
 * them for urcm run --summary. It is absent unless one of those is wanted.
 */
#pragma once

#include "carrier/tap/fault_plan.h"

/* Read URCM_CAPTURE and URCM_FAULT, and wrap the carriers if need be. Holds the control lock. */
void tap_start(void);

/* For urcm inject: wrap the carriers, and replace the plan unless @plan is NULL. The same lock. */
void tap_harm(const struct fault_plan *plan);
