/*
 * A full socket is backpressure. The datagrams that it has refused wait in its overflow, in order,
 * and senders wait behind them. Calls hold the shard's lock.
 */
#pragma once

#include "carrier/udp/socket.h"
#include "runtime/shard.h"

/* One shard's overflows: one for each socket that is full, so that it holds up no other. */
struct overflows {
	struct shard *shard;
	struct list all;
	/* Sends what a sender has queued, which may fill the socket again. */
	void (*flush)(struct overflows *overflows);
};

bool overflow_blocks(const struct overflows *overflows, const struct udp_sender *sender);

/* Keep a copy of @datagram, which has one piece. Returns false if it is lost instead. */
bool overflow_add(struct overflows *overflows, const struct udp_sender *sender,
		  const struct msghdr *datagram);

/* Run @waiter once the overflow that blocks @sender has been sent. */
void overflow_wait(struct overflows *overflows, const struct udp_sender *sender,
		   struct task *waiter);

/* For a process that is ending: send all that waits, unless that takes more than a second. */
void overflows_drain(struct overflows *overflows);

/* Discard the datagrams, and forget the waiters. */
void overflows_clear(struct overflows *overflows);
