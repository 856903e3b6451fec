#include "rsocket/outbox.h"

#include "rsocket/buffer.h"
#include "rsocket/socket.h"

/* The peer can take in one part while we copy the next. */
enum { MAX_PART = 32 << 10 };

int outbox_open(struct outbox *box)
{
	box->mr = buffer_create(box->qp->pd,
				box->ring_size + box->queue_size * sizeof(struct mapped_target), 0);
	return box->mr ? 0 : last_error();
}

void outbox_close(struct outbox *box)
{
	buffer_destroy(box->mr);
}

uint32_t outbox_room(const struct outbox *box)
{
	uint32_t unused = box->ring_size - (box->written - box->freed);
	uint32_t before_end = box->ring_size - box->written % box->ring_size;

	return outbox_is_full(box) ? 0 : MIN(MIN(unused, before_end), MAX_PART);
}

/* @held bytes of the ring stay in use until it completes. */
static int post(struct outbox *box, const uint8_t *bytes, uint32_t size, uint32_t held,
		const struct target *to, uint32_t message)
{
	struct ibv_sge sge = { (uintptr_t)bytes, size, box->mr->lkey };
	struct ibv_send_wr *refused, wr = {
		.wr_id = held,
		.sg_list = &sge,
		.num_sge = size != 0,
		.opcode = message == NO_MESSAGE ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_WRITE_WITH_IMM,
		.send_flags = IBV_SEND_SIGNALED | (size <= box->inline_size ? IBV_SEND_INLINE : 0),
		.imm_data = htobe32(message),
		.wr.rdma = { to->address, to->key },
	};
	int err = ibv_post_send(box->qp, &wr, &refused);

	if (err)
		return -err;
	box->posted++;
	box->written += held;
	return 0;
}

int outbox_write(struct outbox *box, struct cursor *data, uint32_t size, const struct target *to,
		 uint32_t message)
{
	uint8_t *place = (uint8_t *)box->mr->addr + box->written % box->ring_size;
	struct cursor after = *data;
	int err;

	cursor_read(&after, place, size);
	err = post(box, place, size, size <= box->inline_size ? 0 : size, to, message);
	if (!err)
		*data = after;
	return err;
}

int outbox_note(struct outbox *box, const void *note, uint32_t size, const struct target *to,
		uint32_t message)
{
	uint8_t *place = (uint8_t *)box->mr->addr + box->ring_size +
			 box->posted % box->queue_size * sizeof(struct mapped_target);

	if (size)
		memcpy(place, note, size);
	return post(box, place, size, 0, to, message);
}

void outbox_complete(struct outbox *box, uint64_t wr_id)
{
	box->completed++;
	box->freed += wr_id;
	/* Starting over keeps the same few pages in use. */
	if (outbox_is_empty(box))
		box->written = box->freed = box->posted = box->completed = 0;
}
