/* When a poll waits for the reply to a WRITE, and when the loop naps, on mock carriers. */
#include "runtime/polling.h"

#include "harness.h"

enum { WAKEUPS = 4, CREDITS = 1024 };

static struct shard *const shard = shards;
static unsigned waiting_replies, looks;

static bool receive(struct shard *unused)
{
	looks++;
	shard->polling.one_sided_packets += waiting_replies;
	waiting_replies = 0;
	return false;
}

static bool set_doorbell_mask(struct shard *unused, unsigned mask)
{
	return false;
}

/* The mask keeps the loop from spinning, as it does while a program polls. */
static void start(void)
{
	polling_ops = (struct polling_ops){ receive, set_doorbell_mask };
	shard_init(shard, 0);
	shard->polling.is_on = true;
	shard->polling.mask = TRAFFIC_AWAITED;
	shard_lock(shard);
}

/* Returns whether the poll has looked for a reply. */
static bool complete_write(unsigned replies)
{
	waiting_replies = replies;
	looks = 0;
	polling_await_reply(shard);
	ck_assert_uint_eq(shard->polling.mask, TRAFFIC_AWAITED);
	return looks;
}

static void reply_through_loop(void)
{
	waiting_replies = 1;
	polling_serve(shard);
}

static void reply_to_poll(void)
{
	waiting_replies = 1;
	polling_poll(shard, true);
}

/* After this, the next completion waits. */
static void watch_memory(void)
{
	for (int i = 0; i < WAKEUPS; i++) {
		ck_assert(!complete_write(1));
		reply_through_loop();
	}
}

TEST(a_program_that_watches_its_memory_gets_replies_in_its_polls_until_it_must_show_that_again)
{
	start();
	for (int round = 0; round < 2; round++) {
		watch_memory();
		for (int i = 0; i < CREDITS; i++)
			ck_assert(complete_write(1) && !waiting_replies);
	}
}

TEST(a_poll_does_not_wait_for_a_reply_that_it_has_received)
{
	start();
	watch_memory();
	ck_assert(complete_write(1));
	reply_to_poll();
	ck_assert(!complete_write(0));
	ck_assert(complete_write(1));
}

TEST(a_reply_that_does_not_come_ends_the_waiting)
{
	start();
	watch_memory();
	ck_assert(complete_write(0));
	reply_through_loop();
	ck_assert(!complete_write(0));
}

TEST(a_program_that_polls_for_replies_or_gets_few_never_waits)
{
	start();
	for (int i = 0; i < 10 * WAKEUPS; i++) {
		reply_to_poll();
		reply_through_loop();
		ck_assert(!complete_write(0));
	}
	for (int i = 0; i < 10 * WAKEUPS; i++) {
		if (i % WAKEUPS)
			reply_through_loop();
		ck_assert(!complete_write(0));
	}
}

/* Naps */

static void do_nothing(struct shard *unused, bool flag)
{
}

/* By this clock each timer is due as soon as it has started. */
static uint64_t racing_clock(void)
{
	static uint64_t now_ns;

	return now_ns += NS_PER_S;
}

static const struct {
	unsigned stream_kib, naps;
} streams[] = { { 1023, 0 }, { 1024, 1 }, { 3000, 2 }, { 1000000, 4 } };

LOOP_TEST(a_stream_that_has_ended_costs_one_spin_for_each_of_at_most_four_naps, COUNT(streams))
{
	unsigned naps = 0;

	polling_ops = (struct polling_ops){ receive, set_doorbell_mask, .poll_udp = do_nothing,
					    .set_udp_streaming = do_nothing };
	shard_init(shard, 0);
	shard->timers.now_ns = racing_clock;
	shard_lock(shard);
	shard->polling.loop_spin = (struct spin){ .penalty = 255, .skips = 255 };
	shard->polling.stream_bytes = streams[_i].stream_kib << 10;
	for (polling_serve(shard); shard->timers.first; naps++) {
		timers_expire(&shard->timers);
		looks = 0;
		/* A spin that loses its core is taken for a stream that goes on. */
		do
			polling_serve(shard);
		while (shard->polling.is_streaming);
		ck_assert_uint_gt(looks, 1);
	}
	ck_assert_uint_eq(naps, streams[_i].naps);
}
