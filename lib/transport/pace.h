/*
 * How much a requester may have in flight, and how long it waits before resending. On a lossless
 * carrier both are fixed. Otherwise the window follows TCP's rules, and the wait the round trip.
 */
#pragma once

#include "base/timer.h"

struct pace {
	bool is_lossy;
	uint32_t window, threshold; /* in packets; below the threshold the window doubles */
	uint32_t credit;	    /* packets acknowledged since the window last grew */
	uint64_t wait_ns;

	uint64_t round_trip_ns, deviation_ns; /* smoothed; 0 before the first sample */
	bool is_timing;
	uint64_t timed_psn, timed_since_ns;
};

void pace_init(struct pace *pace, bool is_lossy);

/* A packet that will be answered has been sent for the first time. */
void pace_sent(struct pace *pace, const struct timers *timers, uint64_t psn);

/* @count more packets are acknowledged, which makes it all before @psn. */
void pace_acked(struct pace *pace, const struct timers *timers, uint64_t psn, uint32_t count);

/* What is in flight will be sent again, because of a loss or for another reason. */
void pace_went_back(struct pace *pace, bool is_loss);

/* The wait has passed with no answer. */
void pace_back_off(struct pace *pace);
