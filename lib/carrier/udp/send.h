/*
 * Sending on the wire. A shard queues packets until its lock is released. Those that follow one
 * another to one place go through the kernel as one datagram, which it splits (GSO).
 */
#pragma once

#include "carrier/udp/backlog.h"

enum {
	UDP_MAX_SEGMENTS = 64, /* the most that the kernel splits a datagram into */
	UDP_MAX_DATAGRAM = 65507,
	/* The queue is sent once it has this much, but only where a datagram ends anyway. */
	UDP_SEND_BYTES = 56 << 10,
	UDP_SEND_PACKETS = UDP_MAX_SEGMENTS - 1,
	UDP_MAX_QUEUED = UDP_SEND_PACKETS + UDP_MAX_SEGMENTS + 1,
};

struct udp_packet {
	struct path to;
	uint8_t *bytes;
	uint32_t size;	/* with the ICRC */
	unsigned place; /* in its datagram */
};

/* One shard's. Calls hold that shard's lock. */
struct udp_queue {
	struct shard *shard;
	struct task flush;
	const struct udp_sender *sender;
	bool cannot_batch;	     /* the kernel has refused to split a datagram */
	struct udp_packet too_large; /* the latest that was warned of */
	unsigned count;
	struct backlogs backlogs;

	struct udp_packet packets[UDP_MAX_QUEUED];
	struct mmsghdr messages[UDP_MAX_QUEUED];
	struct udp_outgoing {
		union address address;
		struct iovec piece;
		alignas(struct cmsghdr) char control[UDP_SEND_CONTROL_SIZE];
		unsigned first, count; /* of the packets */
	} datagrams[UDP_MAX_QUEUED];
	uint8_t bytes[UDP_SEND_BYTES + UDP_MAX_DATAGRAM]; /* the packets, one after another */
};

/* For a queue that is zero; and to discard all that it holds. */
void udp_queue_init(struct udp_queue *queue, struct shard *shard);
void udp_queue_clear(struct udp_queue *queue);

/*
 * Room for a packet, which udp_commit() queues. If the socket is full this returns NULL, and
 * @waiter runs when there is room. A packet that has no @waiter joins the socket's backlog instead.
 */
uint8_t *udp_reserve(struct udp_queue *queue, const struct udp_sender *sender,
		     const struct path *to, size_t size, struct task *waiter);
void udp_commit(struct udp_queue *queue);

/* Send what is queued now, without waiting for the lock to be released. */
void udp_flush(struct udp_queue *queue);
