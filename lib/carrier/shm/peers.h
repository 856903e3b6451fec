/*
 * What one shard knows of the others in its network namespace: its own slots, theirs, and the links
 * that reach them. All calls hold the shard's lock.
 */
#pragma once

#include "carrier/shm/link.h"
#include "carrier/shm/slot.h"
#include "runtime/name.h"

struct peers;

struct peers_ops {
	/* A record that is not about slots. Returns false if it breaks the rules. */
	bool (*receive)(struct link *link, const struct ring_record *record);
	/* The holder of @slot has gone, and all that it sent has been received. */
	void (*died)(struct peers *peers, uint16_t slot);
};

enum { RECORD_SLOT = 1, RECORD_FIRST_FREE_KIND };
enum { MAX_OWN_SLOTS = 512 };

struct peers {
	struct links links;
	const struct peers_ops *ops;
	uint32_t capture_id; /* the owner sets it, for each new link to show */

	/*
	 * The epoch changes whenever we give up a port's name. So a peer that has learnt in some
	 * epoch that we hold a name can tell cheaply whether we still do.
	 */
	uint32_t epoch;

	int dial_error; /* the latest, so that each is logged once */
	unsigned slot_count;
	struct own_slot *slots[MAX_OWN_SLOTS]; /* the first is the home slot */

	/* By slot. All slots of a shard lead to one link, so that what we send stays in order. */
	struct link *routes[SLOT_COUNT];
	uint16_t homes[SLOT_COUNT];
};

void peers_init(struct peers *peers, struct shard *shard, const struct peers_ops *ops);

/* Claim a slot; the first call claims the home slot. The shard's alarm has been started. */
int peers_claim_slot(struct peers *peers);

/* Close every link and give up every slot. */
void peers_stop(struct peers *peers);

uint16_t peers_slot(const struct peers *peers, unsigned number);

/* The link to the holder of @slot, or NULL. */
static inline struct link *peers_find(const struct peers *peers, uint16_t slot)
{
	return peers->routes[slot];
}

/* Open that link, if there is none. Returns -ECONNREFUSED if nobody holds the slot. */
int peers_dial(struct peers *peers, uint16_t slot);

/* Receive all that the holder of @slot has sent, even if the loop has not heard of it yet. */
void peers_drain(struct peers *peers, uint16_t slot);

static inline bool peers_holds(const struct peers *peers, uint16_t home, uint16_t slot)
{
	return peers->homes[slot] == home;
}

void peers_next_epoch(struct peers *peers);
bool peers_is_in_epoch(const struct peers *peers, uint16_t slot, uint32_t epoch);
