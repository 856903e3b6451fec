#include "carrier/shm/ring.h"

#include <errno.h>
#include <string.h>

#include "clock.h"
#include "harness.h"

static struct ring_memory memory;
static struct ring writer = { &memory }, reader = { &memory };

static bool write_record(uint32_t size, uint8_t fill)
{
	if (!ring_has_room(&writer, size, 0))
		return false;
	memset(ring_reserve(&writer, size, 12), fill, size);
	ring_commit(&writer, 1, size);
	return true;
}

/* Old payload lies wherever a later record may start, and must never be taken for one. */
TEST(records_survive_many_laps_in_order)
{
	static uint32_t sizes[256];
	unsigned written = 0, taken = 0;
	struct ring_record record;

	sim_seed(1);
	while (writer.position < (uint64_t)20 * RING_SIZE) {
		uint32_t size = 1 + sim_random(sim_random(2) ? 100 : RING_MAX_RECORD);

		if (sim_random(8) && written - taken < 256 && write_record(size, written | 1)) {
			sizes[written++ % 256] = size;
		} else if (ring_read(&reader, &record)) {
			ck_assert_uint_eq(record.size, sizes[taken % 256]);
			ck_assert_uint_eq(record.bytes[0], (uint8_t)(taken | 1));
			ck_assert_uint_eq(record.bytes[record.size - 1], (uint8_t)(taken++ | 1));
			ring_release(&reader);
		} else {
			ck_assert_uint_eq(taken, written);
		}
	}
}

TEST(a_lean_ring_keeps_to_its_start_and_always_comes_to_have_room)
{
	static const uint8_t zeros[RING_SIZE - (161 << 10)];
	struct ring_record record;

	writer.is_lean = true;
	sim_seed(1);
	for (int i = 0; i < 2000; i++) {
		uint32_t size = 1 + sim_random(sim_random(2) ? 100 : RING_MAX_RECORD);

		if (write_record(size, 1))
			continue;
		while (ring_read(&reader, &record) > 0)
			ring_release(&reader);
		ck_assert(write_record(size, 1));
	}
	ck_assert(!memcmp(&memory.data[RING_SIZE - sizeof(zeros)], zeros, sizeof(zeros)));
}

TEST(a_record_that_is_given_up_leaves_no_trace)
{
	struct ring_record record;

	ck_assert(write_record(8, 1));
	memset(ring_reserve(&writer, 1000, 12), 0x7f, 1000);
	ck_assert(write_record(8, 2));
	ck_assert_int_eq(ring_read(&reader, &record), 1);
	ck_assert_int_eq(ring_read(&reader, &record), 1);
	ck_assert_int_eq(ring_read(&reader, &record), 0);
}

TEST(room_comes_back_only_when_the_reader_releases_it)
{
	struct ring_record record;

	while (write_record(1000, 1))
		continue;
	ck_assert_int_eq(ring_read(&reader, &record), 1);
	ck_assert(!ring_has_room(&writer, 1000, 0));
	ck_assert(!ring_is_released(&writer, reader.position));
	ring_release(&reader);
	ck_assert(ring_has_room(&writer, 1000, 0));
	ck_assert(ring_is_released(&writer, reader.position));
}

static const struct {
	uint32_t position, word;
} corruptions[] = {
	{ 0, 0x01000000 | (RING_MAX_RECORD + 1) },
	{ RING_SIZE - 64, 0x01000000 | 100 }, /* runs past the end */
	{ 0, 0xff000000 },		      /* skips to itself */
};

LOOP_TEST(a_corrupt_record_is_an_error, COUNT(corruptions))
{
	struct ring_record record;

	reader.position = corruptions[_i].position;
	memcpy(&memory.data[reader.position], &corruptions[_i].word, sizeof(uint32_t));
	ck_assert_int_eq(ring_read(&reader, &record), -EPROTO);
}

TEST(small_records_stay_in_the_first_pages_while_the_reader_keeps_up)
{
	struct ring_record record;

	for (int i = 0; i < 20000; i++) {
		ck_assert(write_record(100, 1));
		ck_assert_int_eq(ring_read(&reader, &record), 1);
		ck_assert_int_lt(record.bytes - memory.data, RING_SIZE / 4);
		ring_release(&reader);
	}
}

LOOP_TEST(the_body_of_a_large_record_begins_a_cache_line, 20)
{
	uint32_t body = 4 * _i;
	uint8_t *bytes = ring_reserve(&writer, 4096, body);
	struct ring_record record;

	ring_commit(&writer, 1, 4096);
	ck_assert_uint_eq((uintptr_t)(bytes + body) % RING_ALIGN, 0);
	ck_assert_int_eq(ring_read(&reader, &record), 1);
	ck_assert_ptr_eq(record.bytes, bytes);
}
