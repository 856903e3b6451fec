/* What an rsocket's peer says: its hello, its messages, its offers, and its datagrams' headers. */
#include "input.h"
#include "rsocket/datagram/header.h"
#include "rsocket/stream/flow.h"

enum { RING = 4096, QUEUE = 16 };

static void decode_headers(const struct input *input)
{
	struct datagram_header header;

	MUST(udp_header_decode(&header, input->bytes, input->left) <= input->left);
	MUST(ud_header_decode(&header.source, input->bytes, input->left) <= input->left);
}

static void take_step(struct input *input, struct flow *flow, struct target *slots)
{
	uint32_t amount;

	switch (take(input, 1) % 4) {
	case 0:
		flow_receive(flow, take(input, 4));
		break;
	case 1:
		take_bytes(input, &slots[take(input, 1) % TARGET_SLOTS], sizeof(*slots));
		break;
	case 2:
		amount = MIN(flow_room(flow, slots), take(input, 2));
		MUST(amount <= flow->target.length);
		if (amount)
			flow_sent(flow, amount);
		break;
	default:
		flow->read += MIN(flow->received - flow->read, take(input, 2));
		flow->offered += flow_can_offer(flow) ? RING / 2 : 0;
	}
}

void fuzz(struct input *input)
{
	struct target slots[TARGET_SLOTS] = { 0 };
	struct hello hello;
	struct flow flow;

	decode_headers(input);
	if (!hello_decode(&hello, input->bytes, input->left))
		return;
	take_bytes(input, (uint8_t[HELLO_SIZE]){ 0 }, HELLO_SIZE);
	flow_init(&flow, RING, QUEUE);
	flow_take_hello(&flow, &hello);
	while (input->left) {
		take_step(input, &flow, slots);
		MUST(flow.read <= flow.received && flow.received - flow.read <= RING);
	}
}
