/*
 * The doorbell's rule in every interleaving, on the real carrier/shm/doorbell.h and
 * carrier/shm/ring.c. A wake-up is lost if one end goes to sleep and the other does not ring.
 */
#include <string.h>

#include "harness.h"
#include "unit/interleave.h"

#include "carrier/shm/doorbell.h"

static struct {
	struct doorbell doorbell; /* of the end that may sleep */
	struct ring_memory memory;
} shared;

static struct ring writer, reader;
static enum traffic traffic; /* of the record that is written */
static bool sleeps, rings;
static unsigned sleep_count, lost_count;

static void start_with_empty_ring(void)
{
	memset(&shared, 0, 4096);
	writer = reader = (struct ring){ &shared.memory };
	shared.doorbell.mask = TRAFFIC_ALL;
	traffic = TRAFFIC_AWAITED;
}

static void stop_polling(void)
{
	sleeps = !doorbell_set_mask(&shared.doorbell, NULL, 0, &reader);
}

static void write_record(void)
{
	ring_reserve(&writer, 8, 0);
	ring_commit(&writer, 1, 8);
	rings = doorbell_is_due(&shared.doorbell, traffic, NULL);
}

/* Steady polling goes on, and says nothing of one-sided traffic. */
static void start_spinning_steadily(void)
{
	start_with_empty_ring();
	shared.doorbell.mask = TRAFFIC_ALL | DOORBELL_STEADY;
	traffic = TRAFFIC_ONE_SIDED;
}

static void stop_spinning(void)
{
	sleeps = !doorbell_set_mask(&shared.doorbell, NULL, TRAFFIC_AWAITED | DOORBELL_STEADY,
				    &reader);
}

static void start_with_full_ring(void)
{
	memset(&shared, 0, 4096);
	writer = reader = (struct ring){ &shared.memory, RING_SIZE };
}

static void wait_for_room(void)
{
	sleeps = !doorbell_ask_for_room(&shared.doorbell, &writer, 8, 0);
}

static void make_room(void)
{
	ring_release(&reader);
	rings = doorbell_is_due(NULL, 0, &shared.doorbell);
}

static void count_outcome(void)
{
	sleep_count += sleeps;
	lost_count += sleeps && !rings;
}

static void try_story(void (*start)(void), void (*sleeper)(void), void (*waker)(void))
{
	sleep_count = 0;
	interleave(&(struct story){ start,
				    { sleeper, waker },
				    count_outcome,
				    &shared,
				    sizeof(shared),
				    .delays_stores = true });
	ck_assert_uint_gt(sleep_count, 0);
}

static unsigned count_lost_wakeups(void)
{
	lost_count = 0;
	try_story(start_with_empty_ring, stop_polling, write_record);
	try_story(start_spinning_steadily, stop_spinning, write_record);
	try_story(start_with_full_ring, wait_for_room, make_room);
	return lost_count;
}

TEST(no_order_of_events_loses_a_wakeup)
{
	ck_assert_uint_eq(count_lost_wakeups(), 0);
}

TEST(removing_any_one_fence_loses_a_wakeup)
{
	count_lost_wakeups();
	ck_assert_int_eq(fences.count, 3);
	for (int i = 0; i < fences.count; i++) {
		fences.removed_line = fences.lines[i];
		ck_assert_msg(count_lost_wakeups(), "the fence at line %d is not needed",
			      fences.removed_line);
	}
}
