/*
 * The congestion window (cwnd). The reliable QPs of one shard that send to one host share a window,
 * and take turns to use it. Like TCP's, it doubles up to a threshold, then grows by one packet per
 * round trip, and halves on loss.
 *
 * A WRITE's first packet has a further header, so it cannot share a UDP datagram with the rest of
 * its message. It can share one with the first packets of other QPs. A sender that waits to send
 * such a packet is an opener, and openers take their turns one after another.
 */
#pragma once

#include "base/list.h"

struct cwnd {
	uint32_t limit, threshold, in_flight; /* in packets */
	uint32_t credit;		      /* packets acknowledged since the limit last grew */
	uint32_t recovering; /* packets to be acknowledged before a loss counts as a new one */
	struct list waiters;
	struct cwnd_share *last_opener; /* among the waiters, or NULL */
};

/* What a sender wants its next turn for. */
enum cwnd_want {
	CWND_NOTHING,
	CWND_TO_OPEN,	/* to send a WRITE's first packet */
	CWND_TO_FINISH, /* to send the rest of a WRITE, after that packet alone */
	CWND_TO_GO_ON,	/* to send anything else */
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

/* End the sender's turn. An opener then waits behind the last opener, and others at the back. */
void cwnd_end_turn(struct cwnd_share *share, enum cwnd_want want);

/* What the sender that waits behind this one wants, if there is one. */
enum cwnd_want cwnd_next_want(const struct cwnd_share *share);

void cwnd_acked(struct cwnd_share *share, uint32_t count);
void cwnd_lost(struct cwnd_share *share);
