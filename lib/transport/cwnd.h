/*
 * The congestion window (cwnd). The reliable QPs of one shard that send to one host share a window,
 * and take turns to use it. Like TCP's, it doubles up to a threshold, then grows by one packet per
 * round trip, and halves on loss.
 */
#pragma once

#include "base/list.h"

struct cwnd {
	uint32_t limit, threshold, in_flight; /* in packets */
	uint32_t credit;		      /* packets acknowledged since the limit last grew */
	uint32_t recovering; /* packets to be acknowledged before a loss counts as a new one */
	struct list waiters;
};

/* One sender's use of a cwnd. */
struct cwnd_share {
	struct cwnd *cwnd; /* NULL on a lossless carrier */
	struct list in_waiters;
	uint32_t in_flight;
	void (*wake)(struct cwnd_share *share); /* called when this sender's turn comes */
};

void cwnd_init(struct cwnd *cwnd);

/* Whether it is this sender's turn, and a packet would fit after @pending more. */
bool cwnd_has_room(const struct cwnd_share *share, uint32_t pending);

/* How many packets may be sent together once there is room for the first: a power of two. */
uint32_t cwnd_burst_packets(const struct cwnd_share *share);

/* Record how many packets the sender has in flight now. */
void cwnd_charge(struct cwnd_share *share, uint32_t in_flight);

/* End the sender's turn. If it @wants_more, it goes to the back of the queue. */
void cwnd_end_turn(struct cwnd_share *share, bool wants_more);

void cwnd_acked(struct cwnd_share *share, uint32_t count);
void cwnd_lost(struct cwnd_share *share);
