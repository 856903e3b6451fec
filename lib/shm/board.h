/*
 * The board lets a peer wake the thread that will take a completion, without waking our loop first.
 *
 * A shard whose program sleeps on completion channels shows its board, in shared memory, to the
 * peers of its own user. The board says which packet would complete a request of each QP, and
 * whether the CQ for that is armed. A peer that has written such a packet claims the arming, and
 * sends a token to the CQ's channel. The woken thread then receives the packet itself.
 *
 * The board is only a short cut. A packet that is still unread after a tick rings the doorbell, and
 * the owner reads nothing from its board but what became of an arming. All calls hold the shard's
 * lock.
 */
#pragma once

#include "base/util.h"
#include "runtime/token.h"
#include "shm/slot.h"

enum { BOARD_CQ_COUNT = 1024 };

enum board_state {
	BOARD_RING,    /* the loop is to be woken for every packet */
	BOARD_UNARMED, /* nobody sleeps on it, so an ACK can wait until the program polls */
	BOARD_ARMED,   /* the next completion wakes its channel */
	BOARD_WOKEN,   /* the program has been woken, and is about to poll or to arm it again */
};

enum board_queue { BOARD_RECEIVES, BOARD_SENDS };

/* Starts out zero. */
struct board_memory {
	alignas(CACHE_LINE) _Atomic uint32_t has_unsent; /* some CQ's @unsent has changed */
	/* By QP number. Each word holds that number, a PSN, and the index of a CQ. */
	_Atomic uint64_t qps[1 << QPN_INDEX_BITS][2];
	struct board_cq {
		/* An enum board_state, and above it a count that tells one arming from the next. */
		alignas(CACHE_LINE) _Atomic uint64_t arming;
		/* The last arming whose claimer could not send its token. */
		_Atomic uint64_t unsent;
		_Atomic uint64_t name;
		_Atomic uint32_t secret, key;
	} cqs[BOARD_CQ_COUNT];
};

/* A CQ's place on its shard's board. Its owner sets @token_is_unsent, and zeroes the rest. */
struct board_entry {
	void (*token_is_unsent)(struct board_entry *entry);
	struct board_cq *shown; /* NULL if it has no place */
	uint16_t index;
	uint64_t offer;	  /* the arming word while peers may claim it, and otherwise 0 */
	uint64_t claimed; /* the last offer that a peer claimed */
};

/* Starts out zero. */
struct board {
	struct board_memory *memory; /* NULL until it is opened */
	int fd;
	unsigned entry_count;
	uint64_t arming_count;
	struct board_entry *entries[BOARD_CQ_COUNT];
};

/* The owner's side */

int board_open(struct board *board);

/* Every entry loses its place. Does nothing to a board that is not open. */
void board_close(struct board *board);

/* Returns false if the board is full. The CQ starts in BOARD_RING. */
bool board_add(struct board *board, struct board_entry *entry);

/* Does nothing to an entry that has no place. No QP still names it. */
void board_remove(struct board *board, struct board_entry *entry);

/* Show any state but BOARD_ARMED. The entry has no offer. */
static inline void board_show(struct board_entry *entry, enum board_state state)
{
	store_relaxed(&entry->shown->arming, state);
}

/* Offer an arming. Packets that came before it have woken nobody, so the caller then receives. */
void board_offer(struct board *board, struct board_entry *entry,
		 const struct token_address *address);

/* End the offer, and show BOARD_WOKEN. Returns false if a peer has claimed it. */
bool board_retract(struct board_entry *entry);

static inline bool board_is_claimed(const struct board_entry *entry)
{
	return entry->offer && load_relaxed(&entry->shown->arming) != entry->offer;
}

/* Returns true, once, if the last claimer has reported that it cannot send its token. */
bool board_take_unsent(struct board_entry *entry);

/* The doorbell has rung. Call token_is_unsent() for each entry with such a report. */
void board_review_unsent(struct board *board);

/*
 * Show that the next completion on one of a QP's queues goes to @cq, which is NULL if no completion
 * can wake anybody. For the send queue, it needs an answer to @psn or later.
 */
void board_show_qp(struct board *board, uint32_t qpn, enum board_queue queue, uint32_t psn,
		   const struct board_entry *cq);
void board_hide_qp(struct board *board, uint32_t qpn, enum board_queue queue);

/* A peer's side */

/* A packet that is an ACK, or that ends a SEND, a WRITE with immediate or a response. */
struct board_packet {
	uint32_t qpn, psn; /* the QP number is 0 for any other packet */
	enum board_queue queue;
	bool is_ack;
};

enum board_advice {
	BOARD_WAKE_LOOP,
	BOARD_WAKE_NOBODY,
	BOARD_WAKE_CHANNEL, /* if the claim succeeds */
};

struct board_claim {
	struct board_cq *cq;
	uint64_t arming;
	struct token_address address;
};

/* Whom to wake for a packet that has been committed, with a fence since. */
enum board_advice board_advise(struct board_memory *theirs, const struct board_packet *packet,
			       struct board_claim *claim);

/*
 * Returns true if the caller now owes the token. It has seen, since board_advise(), that the packet
 * is still unread, so its completion comes after that arming.
 */
bool board_claim(struct board_claim *claim);

/*
 * The token could not be sent. A socket may hold as few as ten, so this is common where many CQs
 * share a channel. The claim stands, because the owner may have seen it already. The caller then
 * rings the doorbell.
 */
void board_report_unsent(struct board_memory *theirs, struct board_claim *claim);
