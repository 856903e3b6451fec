/*
 * A congestion window, which all QPs that send to one host share and take turns at. Like TCP's, it
 * doubles up to a threshold, then grows by one packet a round trip, and halves on loss.
 */
#pragma once

#include "base/list.h"

struct window {
	uint32_t limit, threshold, in_flight; /* in packets */
	uint32_t credit;		      /* acknowledged since the limit last grew */
	uint32_t recovering; /* to be acknowledged before another loss counts as a new one */
	struct list waiters;
};

/* One sender's part in it. */
struct window_share {
	struct window *window; /* NULL on a carrier that needs none */
	struct list in_waiters;
	uint32_t in_flight;
	void (*wake)(struct window_share *share); /* it is this sender's turn */
};

void window_init(struct window *window);

/* Whether it is this sender's turn, and a packet would fit after @pending more. */
bool window_has_room(const struct window_share *share, uint32_t pending);

/* Say how many packets the sender has in flight now. */
void window_charge(struct window_share *share, uint32_t in_flight);

/* End the sender's turn. If it @wants_more, it goes to the back of the queue. */
void window_end_turn(struct window_share *share, bool wants_more);

void window_acked(struct window_share *share, uint32_t count);
void window_lost(struct window_share *share);
