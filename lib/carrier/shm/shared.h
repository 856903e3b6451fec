/* The memory of one direction of a link, and the files that processes share memory by. */
#pragma once

#include "carrier/shm/doorbell.h"

/* The writer creates it. It starts out zero. */
struct shared {
	alignas(RING_ALIGN) struct doorbell reader;
	alignas(RING_ALIGN) struct doorbell writer;
	_Atomic uint32_t epoch;	      /* see shm_next_epoch() */
	_Atomic uint32_t capture_id;  /* the writer's packets are in that capture already */
	_Atomic uint32_t round;	      /* see link_peer_round() */
	_Atomic uint32_t has_offered; /* the reader has sent us the ring for the other direction */
	_Atomic uint64_t offered_rings; /* between control shards: as of the latest record */
	alignas(RING_ALIGN) _Atomic uint32_t is_claiming; /* see wake_has_claimer() */
	struct ring_memory ring;
};

/*
 * Map zeroed memory. With a @name it is that of a new sealed file, and this returns the
 * descriptor. On failure *@memory is left alone.
 */
int shared_create(const char *name, size_t size, void **memory);

/* Map such a file from a peer. Returns -EPROTO if it is anything else. */
int shared_map(int fd, size_t size, void **memory);

/* Free the pages of a ring that is empty. They read as zero afterwards. */
void shared_discard_ring(struct shared *shared);

/* Takes NULL. */
void shared_unmap(struct shared *shared);
