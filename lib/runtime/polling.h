/*
 * Who receives a shard's packets: a thread of the program that polls or waits, or else the loop.
 *
 * A peer rings our doorbell to wake the loop, which costs more than a hundred messages do. So while
 * the program keeps polling, the shard is in polling mode, and peers ring only for one-sided
 * traffic. The mode ends at once when the program prepares to sleep, and otherwise within two ticks
 * of its last poll. All calls are made under the shard's lock.
 */
#pragma once

#include "runtime/shard.h"

#define POLLING_TICK_NS NS_PER_MS

/* The carriers' part of polling, which lib/process fills in. */
extern struct polling_ops {
	/* Receive a batch of what needs no system call. Returns true if more is waiting. */
	bool (*receive)(struct shard *shard);
	/* Tell peers which traffic not to ring for. Returns true if packets are waiting. */
	bool (*set_doorbell_mask)(struct shard *shard, unsigned mask);
	/* Read the UDP sockets, if the shard has lately had packets from them. */
	void (*poll_udp)(struct shard *shard, bool is_loop);
	/* Return the UDP sockets to the loop. */
	void (*stop_polling_udp)(struct shard *shard, bool will_sleep);
	/* While @is_streaming, the loop polls those sockets, and need not watch them. */
	void (*set_udp_streaming)(struct shard *shard, bool is_streaming);
} polling_ops;

/* Give the shard its alarm, unless it has one. The loop is running. Needs the control lock too. */
int polling_start(struct shard *shard);

/* Close the alarm, and stop every timer. */
void polling_stop(struct shard *shard, bool in_child);

/* The program polls a CQ. One that is armed does not count towards polling mode. */
void polling_poll(struct shard *shard, bool is_armed);

/*
 * The program is fetching events that are already queued, so it does not spin. If the shard is in
 * polling mode, this keeps it so, and receives and runs the timers in place of the loop.
 */
void polling_note_backlog(struct shard *shard);

/* Receive all that is waiting. If peers keep adding more, the rest is left to the loop. */
void polling_catch_up(struct shard *shard);

/* The program may now go to sleep until it has an event. */
void polling_expect_sleep(struct shard *shard);

/*
 * Receive until *@changes is no longer @seen, or return false at @end_ns. The lock is released
 * between tries. A wait for a CM event that succeeds starts polling mode.
 */
bool polling_spin(struct shard *shard, const atomic_uint *changes, unsigned seen, uint64_t end_ns);

/*
 * A poll is about to return a WRITE's completion. A program may then watch its memory for the
 * peer's reply and make no call, so that the loop has to wake for that reply. If this keeps
 * happening, the poll spins for the reply first. It may release the lock.
 */
void polling_await_reply(struct shard *shard);

/* The loop has been woken for this shard, and holds only its lock. This may release the lock. */
void polling_serve(struct shard *shard);
