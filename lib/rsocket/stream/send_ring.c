#include "rsocket/stream/send_ring.h"

#include <assert.h>

#include "rsocket/buffer.h"
#include "rsocket/socket.h"

/* The largest WRITE. The peer can receive one part while we copy the next. */
enum { MAX_PART = 32 << 10 };

/* What a work request needs in registered memory, apart from data. */
struct queue_entry {
	uint8_t control_payload[sizeof(struct mapped_target)];
	uint8_t message[sizeof(uint32_t)];
};

int send_ring_open(struct send_ring *ring)
{
	ring->mr = buffer_create(
		ring->qp->pd, ring->ring_size + ring->queue_size * sizeof(struct queue_entry), 0);
	return ring->mr ? 0 : last_error();
}

uint32_t send_ring_room(const struct send_ring *ring)
{
	uint32_t unused = ring->ring_size - (ring->written - ring->freed);
	uint32_t before_end = ring->ring_size - ring->written % ring->ring_size;

	return send_ring_is_full(ring) ? 0 : MIN(MIN(unused, before_end), MAX_PART);
}

static struct queue_entry *next_entry(const struct send_ring *ring)
{
	struct queue_entry *entries = (void *)((uint8_t *)ring->mr->addr + ring->ring_size);

	return &entries[ring->posted % ring->queue_size];
}

/* Post @write without its immediate data, and then that as a SEND in host byte order. */
static int post_without_immediate(const struct send_ring *ring, struct ibv_send_wr *write)
{
	uint32_t message = be32toh(write->imm_data);
	void *place = memcpy(next_entry(ring)->message, &message, sizeof(message));
	struct ibv_sge sge = { (uintptr_t)place, sizeof(message), ring->mr->lkey };
	struct ibv_send_wr *refused, send = { .wr_id = write->wr_id,
					      .sg_list = &sge,
					      .num_sge = 1,
					      .opcode = IBV_WR_SEND,
					      .send_flags = IBV_SEND_SIGNALED };
	struct ibv_send_wr plain = *write;

	plain.opcode = IBV_WR_RDMA_WRITE;
	plain.send_flags &= ~IBV_SEND_SIGNALED;
	plain.next = &send;
	return ibv_post_send(ring->qp, plain.num_sge ? &plain : &send, &refused);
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
	int err;

	assert(!send_ring_is_full(ring));
	err = ring->lacks_immediate && message != NO_MESSAGE
		      ? post_without_immediate(ring, &wr)
		      : ibv_post_send(ring->qp, &wr, &refused);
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

	assert(size <= send_ring_room(ring));
	cursor_read(&after, place, size);
	err = post(ring, place, size, size <= ring->inline_size ? 0 : size, to, message);
	if (err)
		return err;
	*data = after;
	ring->data_end = ring->posted;
	return 0;
}

int send_ring_write_control(struct send_ring *ring, const void *payload, uint32_t size,
			    const struct target *to, uint32_t message)
{
	uint8_t *place = next_entry(ring)->control_payload;

	assert(size <= sizeof(struct mapped_target));
	if (size)
		memcpy(place, payload, size);
	return post(ring, place, size, 0, to, message);
}

void send_ring_complete(struct send_ring *ring, uint64_t wr_id)
{
	ring->completed++;
	ring->freed += wr_id;
	/* Restart at the beginning, so that light traffic touches only a few pages. */
	if (send_ring_is_empty(ring))
		ring->written = ring->freed = ring->posted = ring->completed = ring->data_end = 0;
}
