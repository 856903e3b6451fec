/* When a poll that completes a WRITE waits for the peer's reply, with a stand-in for the links. */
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
