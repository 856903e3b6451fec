/*
 * The other processes that we talk to. One Unix socket leads to each, however many shards either
 * has. It carries notices, and its hang-up reports the peer's death. The loop reads it under the
 * control lock. A process listens for such sockets under the name process/HOME_SLOT.
 */
#pragma once

#include "carrier/shm/link.h"

/* Guards the table of peers, so that any shard can add to it. */
extern struct lock peers_lock;

/* Claim a home slot and start listening, unless that has been done. Needs the control lock. */
int peers_start(void);

/* Close every socket and link without a word, and give up our slots. Needs every shard's lock. */
void peers_stop(void);

/*
 * These two connect to the process whose home is @slot if need be, and return -ECONNREFUSED if
 * there is none. The second is content with this process. The caller holds any shard's lock.
 */
int peers_find(uint16_t slot, struct peer **peer);
int peers_dial(uint16_t slot);

/* The peer whose home is @slot, or NULL unless we are connected to it. Needs any shard's lock. */
struct peer *peers_at(uint16_t slot);

/* The rest need the control lock, and no other. */

/* Act on all notices that the process in @slot has sent, without waiting for the loop. */
void peers_catch_up(uint16_t slot);

/* Asks the kernel, so it knows of a death that the loop has yet to hear of. */
bool peer_is_alive(const struct peer *peer);
