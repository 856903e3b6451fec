/*
 * The processes of this network namespace: our slots, theirs, and the links that reach them.
 * All calls are made under the engine lock, but those that only find may be under any lane.
 */
#pragma once

#include "shm/link.h"

struct peers_ops {
	/* A record that is not about slots, from the process whose home slot is link->home. */
	enum link_verdict (*receive)(struct link *link, const struct ring_record *record);
	/* All that the process sent has been received. */
	void (*died)(uint16_t home);
};

enum { RECORD_SLOT = 1, RECORD_FIRST_FREE_KIND };

/* Claim our home slot, if this process has none. The loop is running. */
int peers_start(const struct peers_ops *ops);

/* Claim another. Slots are kept until the process ends. */
int peers_claim_slot(void);

/* Our slots, of which number 0 is the home slot. */
unsigned peers_slot_count(void);
uint16_t peers_slot(unsigned number);

/* The link to the holder of @slot, or NULL. peers_dial() opens one if there is none. */
struct link *peers_find(uint16_t slot);
struct link *peers_dial(uint16_t slot);

/*
 * Those are lane 0's. Another lane writes to a process by a further link, which can be used once
 * the process has answered on it. Dialling needs the first link, and does nothing a second time.
 */
struct link *peers_find_lane(uint16_t slot, unsigned lane);
void peers_dial_lane(uint16_t slot, unsigned lane);

/* Receive all that the process at @link has sent by other links. */
void peers_catch_up(const struct link *link);

bool peers_holds(uint16_t home, uint16_t slot);

/*
 * A process changes its epoch when it gives up a name. So whoever has learnt that it held one in
 * some epoch can tell cheaply whether that is still so.
 */
uint32_t peers_epoch(void);
void peers_next_epoch(void);
bool peers_is_in_epoch(uint16_t slot, uint32_t epoch);
