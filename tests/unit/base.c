/* lib/base. Timers and hash tables are checked against the plain arrays that they stand for. */
#include <string.h>

#include "base/copy.h"
#include "base/signals.h"
#include "base/table.h"
#include "clock.h"
#include "harness.h"

enum { ITEMS = 500 };

static struct timer timers[ITEMS];
static uint64_t due_ns[ITEMS]; /* 0 while stopped */

static void fired(struct timer *timer)
{
	ck_assert_uint_eq(due_ns[timer - timers], sim_now_ns);
	due_ns[timer - timers] = 0;
}

LOOP_TEST(each_running_timer_fires_once_at_its_time, 4)
{
	sim_seed(_i);
	for (int step = 0; step < 20000; step++) {
		uint32_t i = sim_random(ITEMS), delay_ns = 1 + sim_random(100000);

		timers[i].fire = fired;
		if (!sim_random(4)) {
			timer_start_coarse(&sim_timers, &timers[i], delay_ns);
			due_ns[i] = ((sim_now_ns + delay_ns - 1) / NS_PER_MS + 1) * NS_PER_MS;
		} else if (sim_random(3)) {
			timer_start(&sim_timers, &timers[i], delay_ns);
			due_ns[i] = sim_now_ns + delay_ns;
		} else if (sim_random(2)) {
			timer_stop(&sim_timers, &timers[i]);
			due_ns[i] = 0;
		} else {
			sim_fire_next(TIMER_NEVER);
		}
	}
	while (sim_fire_next(TIMER_NEVER))
		continue;
	for (int i = 0; i < ITEMS; i++)
		ck_assert_uint_eq(due_ns[i], 0);
}

TEST(a_table_finds_every_node_of_a_key_as_it_grows_and_shrinks)
{
	enum { KEYS = 100 };
	static struct table_node nodes[ITEMS];
	int expected[KEYS] = { 0 };
	struct table table = { 0 };

	sim_seed(1);
	for (int step = 0; step < 5000; step++) {
		uint32_t i = sim_random(ITEMS), key = i % KEYS;
		int found = 0;

		expected[key] += nodes[i].is_linked ? -1 : 1;
		if (nodes[i].is_linked)
			table_remove(&table, &nodes[i]);
		else
			table_insert(&table, &nodes[i], key);
		table_for_key(node, &table, key)
			found++;
		ck_assert_int_eq(found, expected[key]);
	}
	for (int i = 0; i < ITEMS; i++)
		table_remove(&table, &nodes[i]);
	ck_assert_ptr_null(table.buckets);
}

TEST(min_and_max_take_each_argument_once)
{
	int next = 1;

	ck_assert_int_eq(MIN(next++, 5), 1);
	ck_assert_int_eq(MAX(0, MIN(7, next++)), 2);
	ck_assert_int_eq(next, 3);
}

static void ignore(int signal)
{
}

static const struct {
	struct sigaction action;
	bool was_blocked, interrupts;
} signal_cases[] = {
	{ { .sa_handler = ignore }, .interrupts = true },
	{ { .sa_handler = ignore }, .was_blocked = true },
	{ { .sa_handler = ignore, .sa_flags = SA_RESTART } },
	{ { .sa_handler = SIG_DFL } },
};

LOOP_TEST(a_signal_during_a_spin_interrupts_only_if_it_would_a_sleep, COUNT(signal_cases))
{
	sigset_t old;

	ck_assert_int_eq(sigaction(SIGWINCH, &signal_cases[_i].action, NULL), 0);
	signals_hold(&old);
	if (signal_cases[_i].was_blocked)
		sigaddset(&old, SIGWINCH);
	ck_assert_int_eq(raise(SIGWINCH), 0);
	ck_assert_int_eq(signals_would_interrupt(&old, true), signal_cases[_i].interrupts);
}

LOOP_TEST(a_copier_takes_the_cheapest_way_and_is_exact_at_any_alignment, COPY_WAY_COUNT)
{
	enum { SIZE = 20000, MARGIN = 64 };
	static uint8_t from[SIZE + 2 * MARGIN], to[SIZE + 3 * MARGIN];

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = 1 + i % 251;
	for (size_t offset = 1; offset <= MARGIN; offset++) {
		struct copier copier = { .costs = { 1000, 1000, 900 } }, before;
		size_t size = SIZE + offset * 7 % MARGIN;

		copier.costs[_i] -= _i == COPY_PAST_CACHE ? 300 : 1;
		before = copier;
		memset(to, 0, sizeof(to));
		ck_assert_ptr_eq(copier_copy(&copier, &to[offset], &from[3], size),
				 &to[offset + size]);
		ck_assert(memcmp(&to[offset], &from[3], size) == 0);
		ck_assert(!to[offset - 1] && !to[offset + size]);
		/* Only the way that was taken has been timed. */
		for (int way = 0; way < COPY_WAY_COUNT; way++)
			ck_assert(way == _i || copier.costs[way] == before.costs[way]);
	}
}

TEST(a_copier_tries_every_way)
{
	static uint8_t from[64 << 10], to[sizeof(from)];
	struct copier copier = { 0 };

	for (int i = 0; i < 1000; i++)
		copier_copy(&copier, to, from, sizeof(from));
	for (int way = 0; way < COPY_WAY_COUNT; way++)
		ck_assert_uint_gt(copier.costs[way], 0);
}

TEST(a_copy_from_other_core_is_exact_at_sizes_around_its_threshold)
{
	enum { THRESHOLD = 16 << 10, SPREAD = 600 };
	static uint8_t from[THRESHOLD + 2 * SPREAD], to[sizeof(from)];

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = 1 + i % 251;
	for (size_t size = THRESHOLD - SPREAD; size < THRESHOLD + SPREAD; size++) {
		memset(to, 0, sizeof(to));
		copy_from_other_core(&to[1], &from[3], size);
		ck_assert(memcmp(&to[1], &from[3], size) == 0 && !to[0] && !to[1 + size]);
	}
}
