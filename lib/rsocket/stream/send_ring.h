/* A stream's send queue, and the registered ring through which all outgoing data is copied. */
#pragma once

#include <infiniband/verbs.h>

#include "rsocket/cursor.h"
#include "rsocket/stream/protocol.h"

struct send_ring {
	struct ibv_qp *qp;
	struct ibv_mr *mr; /* the ring, then a struct queue_entry for each entry of the queue */
	uint32_t ring_size, queue_size, inline_size;
	bool lacks_immediate;	 /* iWARP: each message is a SEND that follows its WRITE */
	uint64_t written, freed; /* bytes of the ring */
	uint64_t posted, completed;
	uint64_t data_end; /* what @posted was after the latest write of data */
};

/* As a message, this asks for a plain WRITE. No real message is all ones. */
#define NO_MESSAGE UINT32_MAX

/* The caller has set the QP and the sizes, and later destroys the buffer @mr. */
int send_ring_open(struct send_ring *ring);

static inline bool send_ring_is_empty(const struct send_ring *ring)
{
	return ring->posted == ring->completed;
}

static inline bool send_ring_has_data(const struct send_ring *ring)
{
	return ring->completed < ring->data_end;
}

static inline bool send_ring_is_full(const struct send_ring *ring)
{
	return ring->posted - ring->completed == ring->queue_size;
}

/* The most that one send_ring_write() can take now. */
uint32_t send_ring_room(const struct send_ring *ring);

/*
 * These write to the start of @to. A control payload is at most a struct mapped_target, and takes
 * no room in the ring.
 */
int send_ring_write(struct send_ring *ring, struct cursor *data, uint32_t size,
		    const struct target *to, uint32_t message);
int send_ring_write_control(struct send_ring *ring, const void *payload, uint32_t size,
			    const struct target *to, uint32_t message);

/* The oldest work request has completed, with @wr_id. */
void send_ring_complete(struct send_ring *ring, uint64_t wr_id);
