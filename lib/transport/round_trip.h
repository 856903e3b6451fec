/* How long a requester waits before resending: a little more than the round trip (RFC 6298). */
#pragma once

#include "base/timer.h"

struct round_trip {
	uint64_t wait_ns;
	uint64_t mean_ns, deviation_ns; /* 0 before the first sample */
	bool is_measured; /* false on a lossless carrier, where a fixed wait is enough */
	bool is_timing;
	uint64_t timed_psn, timed_since_ns;
};

void round_trip_init(struct round_trip *trip, bool is_measured);

/* Call when a packet that requests an answer is sent for the first time. */
void round_trip_sent(struct round_trip *trip, const struct timers *timers, uint64_t psn);

/* Call when every PSN before @psn is acknowledged. */
void round_trip_acked(struct round_trip *trip, const struct timers *timers, uint64_t psn);

/* Call before retransmitting. An answer could then be to either copy, so it is not timed. */
static inline void round_trip_went_back(struct round_trip *trip)
{
	trip->is_timing = false;
}

/* Call after a timeout. The wait doubles, and stays so until there is a new sample. */
void round_trip_back_off(struct round_trip *trip);

/* On a lossless carrier: whether there has been a timeout since the last answer. */
bool round_trip_has_backed_off(const struct round_trip *trip);

/*
 * The wait to use now. A few late packets can stretch the estimate to seconds, which would leave
 * few retries before the QP gives up. A measured wait is therefore limited to the QP's @timeout_ns.
 * While the peer @is_silent, it is also limited to the longest back-off.
 */
uint64_t round_trip_wait(const struct round_trip *trip, bool is_silent, uint64_t timeout_ns);
