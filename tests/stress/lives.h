/* Lives: uses of the library that are run with each of their allocations failing in turn. */
#pragma once

#include "api/ends.h"
#include "ledger.h"

/* The call may fail once, for the allocation that we have refused, and then has to work. */
#define INSIST(succeeds)                                                                           \
	ck_assert_msg((succeeds) || (errno == ENOMEM && ledger_has_failed() && (succeeds)),        \
		      "%s: %m", #succeeds)

/* Each time in a new process, which then has to carry on and to have leaked nothing. */
void fail_each_allocation_of(void (*life)(void));

struct rdma_cm_event next_event(struct rdma_event_channel *channel);

/* These lives connect on loopback. Start their other process before failing anything. */
void connect_to_self(void);
void start_other_process(void);
void call_another_process(void);
void be_called_by_another_process(void);
