/* Another process of this host, and the notices that pass over our one socket to it. */
#pragma once

#include <sys/socket.h>

#include "base/list.h"
#include "base/lock.h"

/* Changes with the layout of a notice or of a link. Processes talk only if theirs are equal. */
enum { LINK_FORMAT = 6 };

enum notice_kind {
	NOTICE_HELLO,	 /* the first from the end that has connected */
	NOTICE_RING,	 /* with the memory of the ring that one shard will write for the other */
	NOTICE_BOARD,	 /* with the memory of the sending shard's board */
	NOTICE_DOORBELL, /* the receiving shard is to look at that link */
};

struct notice {
	uint16_t format;
	uint16_t slot;	  /* the sender's home slot */
	uint16_t kind;	  /* an enum notice_kind */
	uint8_t from, to; /* the indexes of the two shards */
};

/* Any shard's lock is enough to use one. */
struct peer {
	uint16_t slot;
	bool is_own_user;
	int fd;				/* the socket on which we send */
	struct list sockets;		/* for carrier/shm/peers.c */
	_Atomic uint64_t offered_rings; /* the ring_bit() of each that we have sent it */
};

/* Stands for the ring from one data shard to another, by their indexes. */
static inline uint64_t ring_bit(unsigned from, unsigned to)
{
	return from < SHARD_COUNT && to < SHARD_COUNT ? UINT64_C(1) << (from * SHARD_COUNT + to)
						      : 0;
}

/* Send a notice without waiting, and with it a copy of @passed_fd unless that is negative. */
int peer_notify(const struct peer *peer, struct notice notice, int passed_fd);
