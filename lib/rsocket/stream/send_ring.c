#include "rsocket/stream/send_ring.h"

#include "rsocket/buffer.h"
#include "rsocket/socket.h"

/* The largest WRITE. The peer can receive one part while we copy the next. */
enum { MAX_PART = 32 << 10 };

int send_ring_open(struct send_ring *ring)
{
	ring->mr = buffer_create(
		ring->qp->pd, ring->ring_size + ring->queue_size * sizeof(struct mapped_target), 0);
	return ring->mr ? 0 : last_error();
}

void send_ring_close(struct send_ring *ring)
{
	buffer_destroy(ring->mr);
}

uint32_t send_ring_room(const struct send_ring *ring)
{
	uint32_t unused = ring->ring_size - (ring->written - ring->freed);
	uint32_t before_end = ring->ring_size - ring->written % ring->ring_size;

	return send_ring_is_full(ring) ? 0 : MIN(MIN(unused, before_end), MAX_PART);
}

/* @held bytes of the ring stay in use until this work request completes. */
static int post(struct send_ring *ring, const uint8_t *bytes, uint32_t size, uint32_t held,
		const struct target *to, uint32_t message)
{
	struct ibv_sge sge = { (uintptr_t)bytes, size, ring->mr->lkey };
	struct ibv_send_wr *refused, wr = {
		.wr_id = held,
		.sg_list = &sge,
		.num_sge = size != 0,
		.opcode = message == NO_MESSAGE ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_WRITE_WITH_IMM,
		.send_flags = IBV_SEND_SIGNALED | (size <= ring->inline_size ? IBV_SEND_INLINE : 0),
		.imm_data = htobe32(message),
		.wr.rdma = { to->address, to->key },
	};
	int err = ibv_post_send(ring->qp, &wr, &refused);

	if (err)
		return -err;
	ring->posted++;
	ring->written += held;
	return 0;
}

int send_ring_write(struct send_ring *ring, struct cursor *data, uint32_t size,
		    const struct target *to, uint32_t message)
{
	uint8_t *place = (uint8_t *)ring->mr->addr + ring->written % ring->ring_size;
	struct cursor after = *data;
	int err;

	cursor_read(&after, place, size);
	err = post(ring, place, size, size <= ring->inline_size ? 0 : size, to, message);
	if (!err)
		*data = after;
	return err;
}

int send_ring_write_control(struct send_ring *ring, const void *note, uint32_t size,
			    const struct target *to, uint32_t message)
{
	uint8_t *place = (uint8_t *)ring->mr->addr + ring->ring_size +
			 ring->posted % ring->queue_size * sizeof(struct mapped_target);

	if (size)
		memcpy(place, note, size);
	return post(ring, place, size, 0, to, message);
}

void send_ring_complete(struct send_ring *ring, uint64_t wr_id)
{
	ring->completed++;
	ring->freed += wr_id;
	/* Restart at the beginning, so that light traffic touches only a few pages. */
	if (send_ring_is_empty(ring))
		ring->written = ring->freed = ring->posted = ring->completed = 0;
}
