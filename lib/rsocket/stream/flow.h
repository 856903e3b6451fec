/*
 * A stream's flow control in both directions: what has been received and read, how much may be
 * sent, and when the peer needs more credits. It does no I/O, and checks all input from the peer.
 */
#pragma once

#include "rsocket/stream/protocol.h"

struct flow {
	/* Receiving. Positions count bytes. The ring is offered to the peer half at a time. */
	uint32_t ring_size, queue_size;
	uint64_t read, received, offered;
	uint16_t limit, told_limit; /* the peer's credit limit: current, and last sent */
	bool has_all_data, has_ended, is_reset;

	/* Sending. */
	struct target target; /* what is left of the peer's buffer that we are filling */
	uint32_t next_slot;
	uint16_t sent, credit_limit;
};

/* Our hello offers the first half of the ring, and @queue_size credits. */
void flow_init(struct flow *flow, uint32_t ring_size, uint32_t queue_size);
void flow_take_hello(struct flow *flow, const struct hello *theirs);

/* Returns false if the message violates the protocol. */
bool flow_receive(struct flow *flow, uint32_t message);

static inline bool flow_can_offer(const struct flow *flow)
{
	return flow->offered - flow->read <= flow->ring_size / 2;
}

static inline bool flow_needs_credit_update(const struct flow *flow)
{
	return !flow->has_all_data &&
	       (flow_can_offer(flow) ||
		(uint16_t)(flow->limit - flow->told_limit) >= flow->queue_size / 2);
}

static inline bool flow_has_credit(const struct flow *flow)
{
	return flow->sent != flow->credit_limit;
}

/* How many bytes of data may be sent. The peer writes its offers into @slots, at any time. */
uint32_t flow_room(struct flow *flow, struct target slots[TARGET_SLOTS]);

/*
 * Of the @room that flow_room() has returned, the part that can be sent if @reserve bytes of the
 * peer's ring are to stay unused. A reserve cannot stall the stream: the peer offers the next
 * buffer once it has read the previous one, which was sent whole.
 */
uint32_t flow_room_outside_reserve(const struct flow *flow, const struct target slots[TARGET_SLOTS],
				   uint32_t room, uint32_t reserve);

/* A DATA message of @size bytes has gone to flow->target. */
void flow_sent(struct flow *flow, uint32_t size);
