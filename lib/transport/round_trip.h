/* How long a requester waits before resending: a little more than the round trip (RFC 6298). */
#pragma once

#include "base/timer.h"

struct round_trip {
	uint64_t wait_ns;
	uint64_t mean_ns, deviation_ns; /* 0 before the first sample */
	bool is_measured; /* on a lossless carrier resending is rare, and a fixed wait will do */
	bool is_timing;
	uint64_t timed_psn, timed_since_ns;
};

void round_trip_init(struct round_trip *trip, bool is_measured);

/* A packet that will be answered has been sent for the first time. */
void round_trip_sent(struct round_trip *trip, const struct timers *timers, uint64_t psn);

/* All before @psn is acknowledged. */
void round_trip_acked(struct round_trip *trip, const struct timers *timers, uint64_t psn);

/* What is in flight will be sent again. An answer could then be to either, and is no sample. */
static inline void round_trip_went_back(struct round_trip *trip)
{
	trip->is_timing = false;
}

/* The wait has passed with no answer. It stays longer until there is a new sample. */
void round_trip_back_off(struct round_trip *trip);

/*
 * The wait to use now. A few late packets can stretch it to seconds, which would leave few tries
 * before the QP gives up. So where the trip is measured, the QP's own @timeout_ns bounds it; and
 * while the peer @is_silent, so does the longest back-off.
 */
uint64_t round_trip_wait(const struct round_trip *trip, bool is_silent, uint64_t timeout_ns);
