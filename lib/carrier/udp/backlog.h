/*
 * A full socket is backpressure. The datagrams that it has refused wait here, in order, and senders
 * wait behind them. Calls hold the shard's lock.
 */
#pragma once

#include "carrier/udp/socket.h"
#include "runtime/shard.h"

/* One shard's backlogs: one for each socket that is full, so that it holds up no other. */
struct backlogs {
	struct shard *shard;
	struct list all;
	/* Sends what a sender has queued, which may fill the socket again. */
	struct task *flush;
};

bool backlog_blocks(const struct backlogs *backlogs, const struct udp_sender *sender);

/* Keep a copy of @datagram, which has one piece. Returns false if it is lost instead. */
bool backlog_add(struct backlogs *backlogs, const struct udp_sender *sender,
		 const struct msghdr *datagram);

/* Run @waiter once the backlog that blocks @sender has been sent. */
void backlog_wait(struct backlogs *backlogs, const struct udp_sender *sender, struct task *waiter);

/* For a process that is ending: send all that waits, unless that takes more than a second. */
void backlogs_drain(struct backlogs *backlogs);

/* Discard the datagrams, and forget the waiters. */
void backlogs_clear(struct backlogs *backlogs);
