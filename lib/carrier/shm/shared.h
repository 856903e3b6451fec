/* The memory that the two ends of a link share, and how it is passed over their socket. */
#pragma once

#include "carrier/shm/doorbell.h"

/* Changes with the layout of anything in a link. Processes talk only if theirs are equal. */
enum { LINK_FORMAT = 4 };

struct shared_end {
	alignas(RING_ALIGN) struct doorbell doorbell;
	_Atomic uint32_t epoch;	     /* see carrier/shm/peers.h */
	_Atomic uint32_t capture_id; /* what this end sends is in that file already */
	_Atomic uint32_t round;	     /* see link_peer_round() */
	alignas(RING_ALIGN) _Atomic uint32_t is_claiming; /* see wake_has_claimer() */
	struct ring_memory out;
};

/* The caller is end 0. */
struct shared {
	struct shared_end ends[2];
};

/* Map a new file of zeroed memory, whose size nobody can change. Returns its descriptor. */
int shared_create(const char *name, size_t size, void **memory);

/* Map such a file from a peer. Returns -EPROTO if it is anything else. */
int shared_map(int fd, size_t size, void **memory);

/* Each of these sets *shared to zeroed memory, or returns -errno. This one's is private. */
int shared_make_private(struct shared **shared);

/* Also pass the memory to the other end of @socket, without waiting. */
int shared_offer(struct shared **shared, int socket);

/*
 * Map the memory that was offered. Returns -EAGAIN if the offer has not come yet, and
 * -EPROTONOSUPPORT if it is of another format.
 */
int shared_accept(struct shared **shared, int socket);

/* Takes NULL. */
void shared_unmap(struct shared *shared);
