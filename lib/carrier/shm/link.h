/*
 * A link joins two shards of one host. It is a ring each way in shared memory, which its writer
 * creates when it first needs it. A link is ordered and lossless, and the other end is not trusted.
 * All calls hold the shard's lock.
 *
 * Only a shard's active links are polled. A link becomes active when it is used or its doorbell
 * rings, and idle ones become inactive, so that the cost of a poll does not grow with idle peers.
 */
#pragma once

#include "base/copy.h"
#include "carrier/shm/notice.h"
#include "carrier/shm/shared.h"
#include "carrier/shm/slot.h"
#include "runtime/loop.h"

/*
 * A peer that does nothing for this long seems stopped. No busy host keeps it from a core as long.
 */
#define STALL_NS (250 * NS_PER_MS)

struct link {
	struct table_node by_address; /* of the other shard */
	struct list in_all, in_active;
	struct shard *shard;
	struct peer *peer; /* NULL in a link from a shard to itself */
	uint16_t slot;	   /* the peer's home slot */
	struct task flush;
	uint64_t reviewed_position; /* the sum of both rings' positions at the last review */
	bool is_steady;		    /* our doorbell's mask has DOORBELL_STEADY */
	struct timer second_look;

	struct shared *theirs; /* the memory of @in; NULL until the peer has offered it */
	struct ring in;
	uint32_t capture_id;
	bool is_broken, is_receiving, has_read;

	struct shared *ours; /* the memory of @out; NULL until we have something to send */
	struct ring out;
	unsigned written; /* the enum traffic that has been committed since the last flush */
	bool is_blocked;
	struct list waiters;
	struct task round_end; /* is among the waiters while there are any others */
	struct copier copier;
	struct timer trim, stall;
	uint64_t trim_position;	 /* how far we had written when the first timer was started */
	uint64_t stall_position; /* how far the peer had read when the second was */
	bool is_stalled;

	/* For carrier/shm/wake.c. */
	struct task ring_again;
	struct board_memory *their_board; /* NULL unless the peer has shown one */
	uint64_t unrung; /* where the last record ends that was left to the peer's program, or 0 */
	uint64_t unrung_at_tick;
};

/* Each new ring of ours shows these. See struct shared. */
extern uint32_t links_capture_id, links_epoch;

static inline struct link *link_find(const struct shard *shard, uint16_t address)
{
	struct table_node *node = table_find(&shard->links_by_address, address);

	return node ? container_of(node, struct link, by_address) : NULL;
}

/* Call @visit, which may close it, for each link to the process whose home is @slot. */
void links_each(struct shard *shard, uint16_t slot, void (*visit)(struct link *link));

/* Create our ring to the shard at @address, and pass it to @peer. */
int link_offer(struct shard *shard, struct peer *peer, uint16_t address, struct link **link);

/* @fd is what came with the notice, and stays the caller's; or else the error to return for it. */
int link_take_notice(struct shard *shard, struct peer *peer, const struct notice *notice, int fd);

/* The peer may have written, or made room. The caller then has the shard served. */
void link_answer_doorbell(struct link *link);

/* Senders that wait for room are resumed, and find the link gone. */
void link_close(struct link *link);

/* Close all of a shard's links and its board. Senders that wait for room are forgotten. */
void links_close(struct shard *shard);

/* Receive a batch from each active link, and resume senders. True if there is more to receive. */
bool links_receive(struct shard *shard);

/* Receive all that the link holds. */
void link_drain(struct link *link);

/* Pass the shard's doorbell mask on to the peers. Returns true if there is work already. */
bool links_set_mask(struct shard *shard, unsigned mask);

/*
 * As ring_reserve(); or NULL, and then @waiter, if any, runs when there is room for any record. A
 * record that @is_urgent is small, and may use room that the others have to leave free.
 */
uint8_t *link_reserve(struct link *link, uint32_t size, uint32_t body, bool is_urgent,
		      struct task *waiter);

/*
 * This follows each ring_commit() on link->out. It rings the doorbell before the lock is released,
 * unless the peer has masked @traffic. That is 0 if the peer has been woken in some other way.
 */
void link_wake_peer(struct link *link, unsigned traffic);

/* For a full link: whether its peer seems stopped. When that becomes true, the waiters run. */
bool link_is_stalled(struct link *link);

/*
 * Senders that wait for room take turns, in rounds. Each end counts its rounds in a number that is
 * odd while senders wait, and grows by 2 from one round to the next. A sender that waits during one
 * round has had a turn by the end of the next.
 */
static inline uint32_t link_peer_round(const struct link *link)
{
	/* Pairs with the store in advance_round(), so that we see the records of earlier rounds. */
	return atomic_load_explicit(&link->theirs->round, memory_order_acquire);
}

/* For a peer that has broken the rules. Both ends see a hang-up, and treat each other as dead. */
void peer_break_off(const struct peer *peer);
