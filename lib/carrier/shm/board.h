/*
 * The board lets a peer wake the thread that will take a completion, without waking our loop first.
 *
 * A shard whose program sleeps on completion channels shows its board, in shared memory, to the
 * peers of its own user. The board says which packet would complete a request of each QP, and
 * whether the CQ for that is armed. A peer that has written such a packet claims the arming, and
 * sends a token to the CQ's channel. The woken thread then receives the packet itself.
 *
 * A claimer may be stopped or killed between its claim and its token, so the owner never depends on
 * it. An offered arming owes one event, which is added by whichever comes first: the token, a
 * report that it could not be sent, or the owner's giving up. An owner that gives up first shuts
 * peers out of the channel, since a late token would make it readable with no event.
 * tests/unit/board.c runs both sides in every interleaving.
 *
 * The board is only a short cut. A packet that is still unread after a tick rings the doorbell, and
 * the owner reads nothing from its board but what became of an arming. Unless noted, calls hold the
 * shard's lock, and not the channel's.
 */
#pragma once

#include "base/lock.h"
#include "carrier/shm/slot.h"
#include "runtime/token.h"

enum { BOARD_CQ_COUNT = 1024 };

/* A peer moves a CQ from ARMED to CLAIMED, and then to UNSENT or WOKEN. The owner sets the rest. */
enum board_state {
	BOARD_RING,    /* the loop is to be woken for every packet */
	BOARD_UNARMED, /* nobody sleeps on it, so an ACK can wait until the program polls */
	BOARD_ARMED,   /* the next completion wakes its channel */
	BOARD_CLAIMED, /* a peer is about to send the token; others ring, as it may be stopped */
	BOARD_UNSENT,  /* that peer could not send it */
	BOARD_WOKEN,   /* the program has been woken, and is about to poll or to arm it again */
};

enum board_queue { BOARD_RECEIVES, BOARD_SENDS };

/* Starts out zero. */
struct board_memory {
	alignas(CACHE_LINE) _Atomic uint32_t has_unsent; /* some CQ has entered BOARD_UNSENT */
	/* By QP number. Each word holds that number, a PSN, and the index of a CQ. */
	_Atomic uint64_t qps[1 << QPN_INDEX_BITS][2];
	struct board_cq {
		/* An enum board_state, and above it a serial that tells one offer from the next. */
		alignas(CACHE_LINE) _Atomic uint64_t arming;
		_Atomic uint64_t name;
		_Atomic uint32_t secret, key;
	} cqs[BOARD_CQ_COUNT];
};

struct board_entry;

/* What the board needs of a CQ's channel. Each is called under the channel's lock. */
struct board_channel_ops {
	void (*add_event)(struct board_entry *entry);
	/* Pass the tokens that are waiting to board_take_token(). */
	void (*take_tokens)(struct board_entry *entry);
	/* The same, but first make the channel refuse tokens while a claimer may send one. */
	void (*shut_out_peers)(struct board_entry *entry);
};

/* A CQ's place on its shard's board. Its owner sets the first two members, and zeroes the rest. */
struct board_entry {
	const struct board_channel_ops *channel;
	struct lock *channel_lock;
	struct board_cq *shown; /* NULL if it has no place */
	uint16_t index;

	/* These change under both locks. */
	uint64_t serial; /* of the latest offer */
	bool is_offered; /* that offer is of the CQ's present arming */

	bool owes_event; /* for that offer; guarded by the channel's lock */
};

struct board {
	struct board_memory *memory;
	int fd;
	unsigned entry_count;
	uint64_t offer_count;
	struct board_entry *entries[BOARD_CQ_COUNT];
};

/* The owner's side */

/* Returns NULL on failure. */
struct board *board_open(void);

/* Every entry loses its place. The board is freed. */
void board_close(struct board *board);

/* Returns false if the board is full. The CQ starts in BOARD_RING. */
bool board_add(struct board *board, struct board_entry *entry);

/* Does nothing to an entry that has no place. No QP still names it. */
void board_remove(struct board *board, struct board_entry *entry);

/* Show BOARD_RING or BOARD_UNARMED. The entry is not offered. */
static inline void board_show(struct board_entry *entry, enum board_state state)
{
	store_relaxed(&entry->shown->arming, state);
}

/*
 * Offer an arming, or show BOARD_RING while the token of the last offer is awaited. Packets that
 * came before it have woken nobody, so the caller then receives.
 */
void board_offer(struct board *board, struct board_entry *entry,
		 const struct token_address *address);

/* Make a peer that has read the board, but has yet to claim the offer, fail to claim it. */
void board_renew_offer(struct board *board, struct board_entry *entry);

/* End the offer, if there is one, and leave the CQ armed. Returns false if it has been claimed. */
bool board_retract(struct board_entry *entry);

bool board_is_claimed(const struct board_entry *entry);

/*
 * The CQ's arming is over, whether or not it was offered, so see to its event. Returns true if that
 * awaits a claimer's token. The caller then limits the wait with board_give_up_token().
 */
bool board_end_arming(struct board_entry *entry);

/* If a token is still awaited, make sure that it never comes, and add the event without it. */
void board_give_up_token(struct board_entry *entry);

/* The doorbell has rung. Add the events whose tokens are awaited and could not be sent. */
void board_review_unsent(struct board *board);

/* These two hold only the channel's lock. A token for an event that has been added is ignored. */
void board_take_token(struct board_entry *entry, const struct token *token);

/* Whether a token has given the CQ an event, ahead of the packet that is to complete. */
static inline bool board_is_event_early(const struct board_entry *entry)
{
	return entry->is_offered && !entry->owes_event;
}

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
	uint64_t serial;
	struct token_address address;
};

/* Whom to wake for a packet that has been committed, with a fence since. */
enum board_advice board_advise(struct board_memory *theirs, const struct board_packet *packet,
			       struct board_claim *claim);

/*
 * Returns true if the caller now owes the token. It has seen, since board_advise(), that the packet
 * is still unread, so its completion comes after that arming.
 */
bool board_claim(const struct board_claim *claim);

/*
 * Say what became of the token. A socket may hold as few as ten, so it is common for one to be
 * unsent where many CQs share a channel. The caller then rings the doorbell.
 */
void board_report(struct board_memory *theirs, const struct board_claim *claim, bool is_sent);
