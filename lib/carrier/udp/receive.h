/*
 * Receiving by UDP. Any shard may read a socket, and takes its own packets at once. It puts the
 * others in their shards' inboxes, so it never needs another shard's lock. The control shard's
 * inbox gets CM messages, multicast packets, and those that are to go on to other processes.
 */
#pragma once

#include "runtime/shard.h"
#include "wire/path.h"

/* Lets one shard read at a time, which keeps packets in order. It guards the next variable too. */
extern struct lock udp_lock;

/* A bit for each shard that is polling the sockets, and so need not be woken for its inbox. */
extern unsigned udp_pollers;

/* What one read has found. */
struct udp_news {
	bool has_packets;
	bool needs_loop;	 /* a packet was one-sided or for another process */
	unsigned probed_index;	 /* 1 more than the index in the latest index probe, or 0 */
	struct shard *recipient; /* of the latest packet, or NULL */
};

/*
 * Read one datagram that has reached @at, or a batch. The caller holds the lock of @reader and the
 * UDP lock. If @reader is the control shard, the caller receives its inbox afterwards.
 */
struct udp_news udp_read(struct shard *reader, int fd, const struct path *at, bool takes_one);

/* The same for the control shard, which does not hold the UDP lock. */
void udp_read_for_control(int fd, const struct path *at);

/* These hold the shard's lock. */
void udp_receive_inbox(struct shard *shard);
void udp_discard_inbox(struct shard *shard);
