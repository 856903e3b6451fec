/*
 * Who receives a shard's packets: a thread of the program that polls or waits, or else the loop.
 *
 * A peer rings our doorbell to wake the loop, which costs more than a hundred messages do. So while
 * the program keeps polling for a kind of traffic, the shard is in polling mode for it, and peers
 * do not ring. The mode ends at once when the program prepares to sleep, and otherwise within two
 * ticks of its last poll. All calls are made under the shard's lock.
 */
#pragma once

#include "runtime/shard.h"
#include "runtime/traffic.h"

#define POLLING_TICK_NS NS_PER_MS

struct shard_ops {
	/* Receive a batch from each link that has packets. Returns true if there are more. */
	bool (*receive)(struct shard *shard);
	/* Receive from the wire, if it is in use and may be polled. This may release the lock. */
	void (*poll_wire)(struct shard *shard, bool is_loop);
	/* Leave the wire to the loop again. This may release the lock too. */
	void (*stop_polling_wire)(struct shard *shard);
	/* Tell peers which traffic not to ring for. Returns true if packets are waiting. */
	bool (*set_doorbell_mask)(struct shard *shard, unsigned mask);
};

/* Give the shard its alarm. The loop is running. Does nothing a second time. */
int polling_start(struct shard *shard);

/* Close the alarm, and stop every timer. */
void polling_stop(struct shard *shard, bool in_child);

/* The program polls a CQ. One that is armed does not count towards polling mode. */
void polling_poll(struct shard *shard, bool is_armed);

/*
 * The program is fetching events that are already queued, so it does not spin. If the shard is in
 * polling mode for @traffic, this keeps it so, and receives and runs the timers for the loop.
 */
void polling_note_backlog(struct shard *shard, enum traffic traffic);

/* Receive all that is waiting. If peers keep adding more, the rest is left to the loop. */
void polling_catch_up(struct shard *shard);

/* The program may now go to sleep until there is @traffic. This may release the lock. */
void polling_expect_sleep(struct shard *shard, enum traffic traffic);

/*
 * Receive until *@changes is no longer @seen, or return false after a short time. The lock is
 * released between tries. A wait for a CM event that succeeds starts polling mode for those.
 */
bool polling_spin(struct shard *shard, enum traffic traffic, const atomic_uint *changes,
		  unsigned seen, uint64_t end_ns);

/* The loop has been woken for this shard. This may release the lock. */
void polling_serve(struct shard *shard);

static inline void polling_note_arrival(struct shard *shard, enum traffic traffic)
{
	shard->polling.one_sided_packets += traffic == TRAFFIC_ONE_SIDED;
}
