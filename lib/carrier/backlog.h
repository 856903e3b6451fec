/*
 * Packets that wait to be sent, because their sender cannot: messages and relayed XRC packets while
 * a carrier is full, and those that a fault delays. Each peer has its own backlog in each shard, so
 * that a stopped process holds up no other. Calls hold the shard's lock.
 */
#pragma once

#include "carrier/carrier.h"
#include "runtime/shard.h"
#include "wire/mad.h"

/* A copy of a packet and its path. */
struct held_packet {
	struct list node;
	uint64_t due_ns;
	struct path path;
	struct packet packet;
	uint8_t payload[];
};

/* Returns NULL without memory. The caller frees it. */
struct held_packet *packet_hold(const struct packet *packet, const struct path *path);

/* Send a copy by one of the carriers @by, after @delay_ns and behind all that is due no later. */
void backlog_add(struct shard *shard, const struct carrier *by, const struct packet *packet,
		 const struct path *to, uint64_t delay_ns);

/* True if so much waits for the peer at @to that @sender is to wait, as for a full carrier. */
bool backlog_blocks(struct endpoint *sender, const struct path *to);

/* The first sends the shard's packets now, as far as there is room. The second drops them. */
void backlogs_flush(struct shard *shard);
void backlogs_discard(struct shard *shard);

/* Send a packet by one of the carriers @by: now, or when there is room. */
void carrier_send(struct shard *shard, const struct carrier *by, const struct packet *packet,
		  const struct path *to);

/* The same for a CM message. The caller holds the control lock. */
void carrier_send_mad(const struct path *to, const uint8_t mad[MAD_SIZE]);
