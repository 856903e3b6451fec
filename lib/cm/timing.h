/* The CM's timeouts. Messages carry each as an exponent n, which stands for 4.096 us x 2^n. */
#pragma once

#include "base/time_scale.h"
#include "base/util.h"

enum {
	CM_PACKET_LIFE = 18,
	CM_RESPONSE_TIMEOUT = 20,
	CM_MAX_RETRIES = 15,
	CM_MRA_SERVICE_TIMEOUT = 24,
	CM_FIRST_RETRY = 15, /* the first retransmission; later ones back off */
	CM_MAX_EXPONENT = 31,
};

/* Linux rounds to powers of two of a millisecond, and so do we. */
static inline uint64_t cm_time_ns(unsigned exponent)
{
	return time_scaled(NS_PER_MS << (exponent > 8 ? exponent - 8 : 0));
}

/* A QP's ACK timeout: roughly a round trip plus the peer's ACK delay. All three are exponents. */
static inline uint8_t cm_ack_timeout(unsigned round_trip, unsigned ack_delay)
{
	unsigned larger = MAX(round_trip, ack_delay), smaller = MIN(round_trip, ack_delay);

	return MIN(larger + (larger - smaller <= 1), CM_MAX_EXPONENT);
}
