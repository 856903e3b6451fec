/* URCM_FAULT: harm that the user has asked for. All calls hold the main lock. */
#pragma once

#include <stdlib.h>

#include "inspect/fault_plan.h"

/* Starts out zero. */
struct faults {
	bool are_on; /* otherwise all packets pass */
	bool is_read;
	struct fault_plan plan;
	struct drand48_data dice;
};

/* What is to happen to one packet. */
struct fault {
	bool is_lost, is_duplicated;
	uint64_t delay_ns;
};

/* Reads the variable, once. A bad value is named on standard error, and ignored. */
void faults_start(struct faults *faults);

struct fault faults_choose(struct faults *faults);

/* Whether to drop this CM message, which is on its way in or out. */
bool faults_drop_mad(struct faults *faults, const uint8_t mad[MAD_SIZE]);

/* The reason to reject one more request with, or 0. */
unsigned faults_take_rejection(struct faults *faults);
