/* Choosing which packets and requests suffer the plan's faults. Calls hold the control lock. */
#pragma once

#include "carrier/tap/fault_plan.h"

/* What is to happen to one packet. */
struct fault {
	bool is_lost, is_duplicated;
	uint64_t delay_ns;
};

/* True the first time, if URCM_FAULT has a plan. A bad value is named on standard error. */
bool faults_read_variable(struct fault_plan *plan);

/* Replace the plan. The caller holds every shard's lock. */
void faults_set(const struct fault_plan *plan);

/* The caller holds only the lock of the shard with that index. */
struct fault faults_choose(unsigned shard_index);

/* Whether to drop this CM message, which is on its way in or out. */
bool faults_drop_mad(const uint8_t mad[MAD_SIZE]);

/* The reason to reject one more request with, or 0. */
unsigned faults_take_rejection(void);
