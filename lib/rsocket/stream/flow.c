#include "rsocket/stream/flow.h"

#include <assert.h>

void flow_init(struct flow *flow, uint32_t ring_size, uint32_t queue_size)
{
	*flow = (struct flow){ .ring_size = ring_size,
			       .queue_size = queue_size,
			       .offered = ring_size / 2,
			       .limit = queue_size,
			       .told_limit = queue_size };
}

void flow_take_hello(struct flow *flow, const struct hello *theirs)
{
	flow->target = theirs->buffer;
	flow->next_slot = 1;
	flow->credit_limit = theirs->credits;
}

/* A receive is posted again as soon as it completes, so its credit can be returned at once. */
bool flow_receive(struct flow *flow, uint32_t message)
{
	uint32_t value = message & MESSAGE_VALUE_MASK;

	switch (message >> MESSAGE_VALUE_BITS) {
	case MESSAGE_DATA:
		if (flow->has_all_data || value > flow->offered - flow->received)
			return flow->has_all_data;
		flow->received += value;
		flow->limit++;
		return true;
	case MESSAGE_MAP:
		flow->limit++;
		return true;
	case MESSAGE_CREDITS:
		flow->credit_limit = value;
		return true;
	case MESSAGE_CONTROL:
		flow->is_reset |= value == CONTROL_RESET;
		flow->has_ended |= value == CONTROL_DISCONNECT || value == CONTROL_RESET;
		flow->has_all_data |= value == CONTROL_DISCONNECT || value == CONTROL_NO_MORE_DATA;
		return true;
	default:
		return message >> MESSAGE_VALUE_BITS == MESSAGE_RESERVED;
	}
}

uint32_t flow_room(struct flow *flow, struct target slots[TARGET_SLOTS])
{
	struct target *slot = &slots[flow->next_slot];
	/* The peer writes the length last, and reuses a slot only after we fill its buffer. */
	uint32_t length =
		flow->target.length ? 0 : __atomic_load_n(&slot->length, __ATOMIC_ACQUIRE);

	if (length) {
		flow->target = (struct target){ slot->address, slot->key, length };
		flow->next_slot = (flow->next_slot + 1) % TARGET_SLOTS;
		slot->length = 0;
	}
	return flow_has_credit(flow) ? flow->target.length : 0;
}

uint32_t flow_room_outside_reserve(const struct flow *flow, const struct target slots[TARGET_SLOTS],
				   uint32_t room, uint32_t reserve)
{
	if (__atomic_load_n(&slots[flow->next_slot].length, __ATOMIC_RELAXED))
		return room;
	return room - MIN(room, reserve);
}

void flow_sent(struct flow *flow, uint32_t size)
{
	assert(flow_has_credit(flow) && size <= flow->target.length);
	flow->target.address += size;
	flow->target.length -= size;
	flow->sent++;
}
