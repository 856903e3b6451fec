/* The protocol of stream rsockets. */
#include "rsocket/stream/flow.h"

#include "harness.h"
#include "hex.h"

TEST(a_hello_has_its_layout)
{
	struct hello hello = { .marks_end = true,
			       .credits = 384,
			       .map_slots = 1000,
			       .slots = { 0x1112131415161718, 0x21222324, 2 },
			       .buffer = { 0x31, 0x41, 0x10000 } };
	uint8_t expected[HELLO_SIZE], bytes[HELLO_SIZE];

	unhex("01820180 00000083 1112131415161718 21222324 00000002 0000000000000031 00000041 "
	      "00010000",
	      expected);
	expected[1] |= __BYTE_ORDER == __BIG_ENDIAN;
	hello_encode(&hello, bytes);
	ck_assert_mem_eq(bytes, expected, sizeof(bytes));

	bytes[1] ^= 1;
	ck_assert(!hello_decode(&hello, bytes, sizeof(bytes) - 1));
	ck_assert(hello_decode(&hello, bytes, sizeof(bytes)) && hello.swaps_bytes &&
		  hello.marks_end);
	ck_assert_uint_eq(hello.map_slots, 768);
	ck_assert_uint_eq(target_for(hello.slots, true).key, 0x24232221);
	bytes[23] = 0;
	ck_assert(!hello_decode(&hello, bytes, sizeof(bytes)));
}
END_TEST

TEST(offers_are_used_in_turn_and_only_with_a_credit)
{
	struct target slots[TARGET_SLOTS] = { { 300, 0, 30 }, { 200, 0, 20 } };
	struct flow flow;

	flow_init(&flow, 100, 16);
	flow_take_hello(&flow, &(struct hello){ .credits = 2, .buffer = { 100, 0, 10 } });
	for (unsigned turn = 1; turn <= 3; turn++) {
		if (turn == 3) {
			ck_assert_uint_eq(flow_room(&flow, slots), 0);
			ck_assert(flow_receive(&flow, message_make(MESSAGE_CREDITS, 0x10004)));
		}
		ck_assert_uint_eq(flow_room(&flow, slots), 10L * turn);
		ck_assert_uint_eq(flow.target.address, 100L * turn);
		flow_sent(&flow, 10 * turn);
	}
	ck_assert(flow_has_credit(&flow) && !flow_room(&flow, slots));
}
END_TEST

TEST(a_reserve_is_held_back_only_until_the_next_offer)
{
	struct target slots[TARGET_SLOTS] = { 0 };
	struct flow flow;

	flow_init(&flow, 2000, 16);
	flow_take_hello(&flow, &(struct hello){ .credits = 16, .buffer.length = 1000 });
	ck_assert_uint_eq(flow_room_outside_reserve(&flow, slots, flow_room(&flow, slots), 750),
			  250);
	flow_sent(&flow, 250);
	ck_assert_uint_eq(flow_room_outside_reserve(&flow, slots, flow_room(&flow, slots), 750), 0);
	slots[1].length = 1000;
	ck_assert_uint_eq(flow_room_outside_reserve(&flow, slots, flow_room(&flow, slots), 750),
			  750);
}
END_TEST
