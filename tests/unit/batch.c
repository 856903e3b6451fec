/* Joining packets into datagrams for the kernel to split. */
#include "carrier/udp/batch.h"

#include "harness.h"

static struct udp_sender sender = { .port = 49152, .largest_segment = UINT16_MAX };
static struct batch batch = { &sender };
static struct path to = { .local.raw = { [10] = 0xff, 0xff, 10, 0, 0, 1 },
			  .remote.raw = { [10] = 0xff, 0xff, 10, 0, 0, 2 } };

/* Sizes here include the ICRC. Each packet is filled with its number. */
static void add(int count, uint32_t size)
{
	for (int i = 0; i < count; i++) {
		if (!batch_can_join(&batch, &to, size - ICRC_SIZE))
			batch_end_datagram(&batch);
		memset(batch_room(&batch), (int)batch.packet_count, size - ICRC_SIZE);
		batch_add(&batch, &to, size - ICRC_SIZE);
	}
}

/* Each packet must have the ICRC for its place in the datagram as its IPv4 identification. */
static void expect_datagram(unsigned index, uint32_t size, uint32_t segment_size)
{
	const struct udp_datagram *datagram = &batch.datagrams[index];
	uint8_t copy[ICRC_MAX_PACKET];

	ck_assert_uint_lt(index, batch.count);
	ck_assert_uint_eq(datagram->size, size);
	ck_assert_uint_eq(datagram->segment_size, segment_size);
	for (uint32_t at = 0; at < size; at += segment_size) {
		struct icrc_series alone = { { datagram->to.local, datagram->to.remote, sender.port,
					       at / segment_size } };
		uint32_t length = MIN(size - at, segment_size);

		icrc_append(&alone, memcpy(copy, &datagram->bytes[at], length), length - ICRC_SIZE);
		ck_assert_mem_eq(copy, &datagram->bytes[at], length);
	}
}

TEST(a_smaller_packet_ends_a_datagram_and_a_larger_one_begins_the_next)
{
	add(2, 100);
	add(2, 60);
	add(1, 80);
	expect_datagram(0, 260, 100);
	expect_datagram(1, 60, 60);
	expect_datagram(2, 80, 80);
}

TEST(a_datagram_has_at_most_64_packets)
{
	add(64, 20);
	expect_datagram(0, 64 * 20, 20);
	ck_assert(!batch_can_join(&batch, &to, 16) && batch_is_full(&batch));
}

TEST(a_datagram_has_at_most_65507_bytes)
{
	add(62, 1040);
	expect_datagram(0, 62 * 1040, 1040);
	ck_assert(!batch_can_join(&batch, &to, 1036) && batch_is_full(&batch));
}

TEST(packets_with_different_ip_headers_are_not_joined)
{
	add(1, 100);
	to.remote.raw[15]++;
	add(1, 100);
	to.local.raw[15]++;
	add(1, 100);
	to.scope++;
	add(1, 100);
	to.traffic_class++;
	add(1, 100);
	to.hop_limit++;
	add(1, 100);
	for (unsigned i = 0; i < 6; i++)
		expect_datagram(i, 100, 100);
}

TEST(packets_that_the_kernel_cannot_split_are_not_joined)
{
	sender.largest_segment = 99;
	add(2, 100);
	expect_datagram(1, 100, 100);
}

TEST(unjoining_keeps_the_unsent_packets_in_order_and_lasts)
{
	static const uint32_t sizes[] = { 200, 200, 60, 80 };
	unsigned first;

	add(3, 100);
	add(2, 200);
	add(1, 60);
	add(1, 80);
	first = batch_unjoin(&batch, 1);
	ck_assert_uint_eq(batch.count - first, COUNT(sizes));
	for (unsigned i = 0; i < COUNT(sizes); i++) {
		expect_datagram(first + i, sizes[i], sizes[i]);
		ck_assert_uint_eq(batch.datagrams[first + i].bytes[0], 3 + i);
	}
	batch_clear(&batch);
	add(2, 100);
	expect_datagram(1, 100, 100);
}
