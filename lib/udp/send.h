/*
 * Sending on the wire. A shard queues packets until its lock is released. Those that follow one
 * another to one place go through the kernel as one datagram, which it splits (GSO).
 */
#pragma once

#include "runtime/shard.h"
#include "udp/socket.h"

enum {
	UDP_MAX_SEGMENTS = 64, /* the most that the kernel splits a datagram into */
	UDP_MAX_DATAGRAM = 65507,
	/* The queue is sent once it has this much, but only where a datagram ends anyway. */
	UDP_SEND_BYTES = 56 << 10,
	UDP_SEND_PACKETS = UDP_MAX_SEGMENTS - 1,
	UDP_MAX_QUEUED = UDP_SEND_PACKETS + UDP_MAX_SEGMENTS + 1,
	UDP_MAX_ACK = 16 + ICRC_SIZE,
};

struct udp_packet {
	struct path to;
	uint8_t *bytes;
	uint32_t size;	/* with the ICRC */
	unsigned place; /* in its datagram */
	bool is_ack;
};

/* One shard's. Calls hold that shard's lock. */
struct udp_queue {
	struct shard *shard;
	struct task flush;
	const struct udp_sender *sender;
	bool cannot_batch; /* the kernel has refused to split a datagram */
	unsigned count;

	/* A lone ACK waits briefly for the program's reply, so that both leave in one system call.
	 */
	struct {
		bool is_allowed, is_held;
		struct backoff backoff;
		struct timer timer;
		struct udp_packet packet;
		uint8_t bytes[UDP_MAX_ACK];
	} ack;

	struct udp_packet packets[UDP_MAX_QUEUED];
	struct mmsghdr messages[UDP_MAX_QUEUED];
	struct udp_outgoing {
		union address address;
		struct iovec piece;
		alignas(struct cmsghdr) char control[3 * CMSG_SPACE(sizeof(int))];
		unsigned first, count; /* of the packets */
	} datagrams[UDP_MAX_QUEUED];
	/* The packets lie one after another, and there is always room for the ACK that is held. */
	uint8_t bytes[UDP_SEND_BYTES + UDP_MAX_DATAGRAM + UDP_MAX_ACK];
};

/* For a queue that is zero; and to discard all that it holds. */
void udp_queue_init(struct udp_queue *queue, struct shard *shard);
void udp_queue_clear(struct udp_queue *queue);

/* Room for a packet, which udp_commit() queues. */
uint8_t *udp_reserve(struct udp_queue *queue, const struct udp_sender *sender,
		     const struct path *to, size_t size);
void udp_commit(struct udp_queue *queue, bool is_ack);

/* Send an ACK that is held, and say whether one may be held next: only if the program polls. */
void udp_release_ack(struct udp_queue *queue, bool may_hold_next);
