/* How long a requester waits before resending: a little more than the round trip (RFC 6298). */
#pragma once

#include "base/timer.h"

struct round_trip {
	uint64_t wait_ns;
	uint64_t mean_ns, deviation_ns; /* 0 before the first sample */
	uint64_t margin_ns;		/* the least that the wait exceeds the mean by */
	bool is_measured; /* false on a lossless carrier, where a fixed wait is enough */
	bool is_timing;
	uint64_t timed_psn, timed_since_ns;
	bool has_timed_out; /* since the last answer */
	uint64_t timed_out_ns;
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

/*
 * Call at the first timeout of a silence. If the retransmission is answered at once, a packet was
 * lost, and the margin shrinks. If not, the peer was probably waiting for a core, and it grows.
 */
void round_trip_timed_out(struct round_trip *trip, const struct timers *timers);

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
