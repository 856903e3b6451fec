/*
 * The congestion window (cwnd). The reliable QPs of one shard that send to one host share a window,
 * and take turns to use it. Like TCP's, it doubles up to a threshold, then grows by one packet per
 * round trip, and halves on loss.
 *
 * A WRITE First packet has a RETH, so it is longer than the middle packets, and needs a UDP
 * datagram of its own. The WRITE Firsts of several QPs can share that datagram. So the QPs that
 * wait to send one stand together in the queue.
 */
#pragma once

#include "base/list.h"

struct cwnd {
	uint32_t limit, threshold, in_flight; /* in packets */
	uint32_t credit;		      /* packets acknowledged since the limit last grew */
	uint32_t recovering; /* packets to be acknowledged before a loss counts as a new one */
	struct list waiters;
	struct cwnd_share *write_firsts_end; /* the last waiter for a WRITE First, or NULL */
};

/* What a sender will send first in its next turn. */
enum cwnd_want {
	CWND_NOTHING,
	CWND_WRITE_FIRST, /* the first packet of a WRITE that has several */
	CWND_WRITE_REST,  /* the second packet of a WRITE */
	CWND_OTHER,
};

/* One sender's use of a cwnd. */
struct cwnd_share {
	struct cwnd *cwnd; /* NULL on a lossless carrier */
	struct list in_waiters;
	uint32_t in_flight;
	enum cwnd_want want;
	void (*wake)(struct cwnd_share *share); /* called when this sender's turn comes */
};

void cwnd_init(struct cwnd *cwnd);

/* Whether it is this sender's turn, and a packet would fit after @pending more. */
bool cwnd_has_room(const struct cwnd_share *share, uint32_t pending);

/* How many packets may be sent together once there is room for the first: a power of two. */
uint32_t cwnd_burst_packets(const struct cwnd_share *share);

/* Record how many packets the sender has in flight now. */
void cwnd_charge(struct cwnd_share *share, uint32_t in_flight);

/*
 * End the sender's turn. For a WRITE First it then queues behind the others that wait to send one.
 * For any other packet it goes to the back.
 */
void cwnd_end_turn(struct cwnd_share *share, enum cwnd_want want);

/* What the sender that waits behind this one wants, if there is one. */
enum cwnd_want cwnd_next_want(const struct cwnd_share *share);

void cwnd_acked(struct cwnd_share *share, uint32_t count);
void cwnd_lost(struct cwnd_share *share);
