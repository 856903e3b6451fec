/* URCM_FAULT: harm that the user has asked for. Calls hold the main lock, unless noted. */
#pragma once

#include <stdlib.h>

#include "base/lock.h"
#include "carrier/tap/fault_plan.h"

/* Starts out zero. */
struct faults {
	bool are_on; /* otherwise all packets pass */
	bool is_read;
	struct fault_plan plan;
	struct drand48_data dice[SHARD_COUNT];
};

/* What is to happen to one packet. */
struct fault {
	bool is_lost, is_duplicated;
	uint64_t delay_ns;
};

/* Reads the variable, once. A bad value is named on standard error, and ignored. */
void faults_start(struct faults *faults);

/* Replace the plan. Once there are QPs, the caller holds every shard's lock. */
void faults_set(struct faults *faults, const struct fault_plan *plan);

/* The caller holds the lock of the shard with that index. */
struct fault faults_choose(struct faults *faults, unsigned shard_index);

/* Whether to drop this CM message, which is on its way in or out. */
bool faults_drop_mad(struct faults *faults, const uint8_t mad[MAD_SIZE]);

/* The reason to reject one more request with, or 0. */
unsigned faults_take_rejection(struct faults *faults);
