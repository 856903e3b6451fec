/*
 * A model checker for the wake-up protocol, which runs the real shm/doorbell.h and shm/ring.c.
 *
 * Two ends take turns at each access to shared memory, in every possible order. An end's stores
 * stay in a buffer of its own until it executes a fence, which is the worst that a processor may do
 * to them. A wake-up is lost if one end goes to sleep and the other does not ring.
 */
#include <stdatomic.h>
#include <string.h>
#include <ucontext.h>

#include "base/util.h"
#include "harness.h"

static uint64_t model_load(const volatile void *place, size_t size);
static void model_store(volatile void *place, size_t size, uint64_t value);
static void model_fence(int line);

#undef atomic_load_explicit
#undef atomic_store_explicit
#undef atomic_thread_fence
#define atomic_load_explicit(place, order) model_load(place, sizeof(*(place)))
#define atomic_store_explicit(place, value, order) model_store(place, sizeof(*(place)), value)
#define atomic_thread_fence(order)                                                                 \
	((order) == memory_order_seq_cst ? model_fence(__LINE__) : (void)0)

/* The rest of this program has the ordinary build of these. */
#define ring_has_room model_ring_has_room
#define ring_reserve model_ring_reserve
#define ring_commit model_ring_commit
#define ring_is_released model_ring_is_released
#define ring_has_records model_ring_has_records
#define ring_read model_ring_read
#define ring_release model_ring_release
#include "shm/doorbell.h"
#include "shm/ring.c" /* NOLINT(bugprone-suspicious-include) */

enum { MOST_STORES = 16, MOST_FENCES = 8, STACK_SIZE = 256 << 10 };

static struct end {
	ucontext_t context;
	bool is_finished;
	unsigned store_count;
	struct store {
		volatile void *place;
		size_t size;
		uint64_t value;
	} stores[MOST_STORES];
	char stack[STACK_SIZE];
} ends[2], *running;

static ucontext_t scheduler;
static int fence_lines[MOST_FENCES], fence_count, removed_line;

static void take_turn(void)
{
	swapcontext(&running->context, &scheduler);
}

static uint64_t model_load(const volatile void *place, size_t size)
{
	take_turn();
	for (unsigned i = running->store_count; i--;)
		if (running->stores[i].place == place)
			return running->stores[i].value;
	return size == sizeof(uint64_t) ? *(const volatile uint64_t *)place
					: *(const volatile uint32_t *)place;
}

static void model_store(volatile void *place, size_t size, uint64_t value)
{
	ck_assert_uint_lt(running->store_count, MOST_STORES);
	running->stores[running->store_count++] = (struct store){ place, size, value };
}

static void model_fence(int line)
{
	int known = 0;

	while (known < fence_count && fence_lines[known] != line)
		known++;
	fence_lines[known] = line;
	fence_count += known == fence_count;
	if (line == removed_line)
		return;
	take_turn();
	for (const struct store *store = running->stores; running->store_count;
	     store++, running->store_count--)
		if (store->size == sizeof(uint64_t))
			*(volatile uint64_t *)store->place = store->value;
		else
			*(volatile uint32_t *)store->place = store->value;
}

/* The two stories */

static struct ring_memory memory;
static struct ring writer, reader;
static struct doorbell doorbell; /* of the end that may sleep */
static bool sleeps, rings;

static void start_with_empty_ring(void)
{
	writer = reader = (struct ring){ &memory };
	doorbell = (struct doorbell){ .mask = TRAFFIC_ALL };
}

static void stop_polling(void)
{
	sleeps = !doorbell_set_mask(&doorbell, 0, &reader);
}

static void write_record(void)
{
	ring_reserve(&writer, 8, 0);
	ring_commit(&writer, 1, 8);
	rings = doorbell_is_due(&doorbell, TRAFFIC_COMPLETION, false);
}

static void start_with_full_ring(void)
{
	writer = reader = (struct ring){ &memory, RING_SIZE };
	doorbell = (struct doorbell){ 0 };
}

static void wait_for_room(void)
{
	sleeps = !doorbell_ask_for_room(&doorbell, &writer, 8, 0);
}

static void make_room(void)
{
	ring_release(&reader);
	rings = doorbell_is_due(&doorbell, 0, true);
}

static const struct story {
	void (*start)(void);
	void (*parts[2])(void);
} stories[] = { { start_with_empty_ring, { stop_polling, write_record } },
		{ start_with_full_ring, { wait_for_room, make_room } } },
  *story;

/* Trying every order */

static void play_part(void)
{
	story->parts[running - ends]();
	running->is_finished = true;
}

static NOINLINE void start_end(struct end *end)
{
	end->is_finished = false;
	end->store_count = 0;
	getcontext(&end->context);
	end->context.uc_stack = (stack_t){ .ss_sp = end->stack, .ss_size = STACK_SIZE };
	end->context.uc_link = &scheduler;
	makecontext(&end->context, play_part, 0);
}

static NOINLINE void give_turn(struct end *end)
{
	running = end;
	swapcontext(&scheduler, &end->context);
}

/* Each bit of @schedule chooses the end for one turn. Returns how many turns there were. */
static unsigned play(unsigned schedule)
{
	unsigned turns = 0;

	memset(&memory, 0, 4096);
	story->start();
	start_end(&ends[0]);
	start_end(&ends[1]);
	for (; !ends[0].is_finished || !ends[1].is_finished; turns++) {
		unsigned chosen = schedule >> turns & 1;

		give_turn(&ends[ends[chosen].is_finished ? !chosen : chosen]);
	}
	return turns;
}

static unsigned count_lost_wakeups(void)
{
	enum { MOST_TURNS = 9 };
	unsigned lost = 0;

	for (story = stories; story < stories + COUNT(stories); story++) {
		unsigned sleepers = 0;

		for (unsigned schedule = 0; schedule < 1 << MOST_TURNS; schedule++) {
			ck_assert_uint_le(play(schedule), MOST_TURNS);
			lost += sleeps && !rings;
			sleepers += sleeps;
		}
		ck_assert_uint_gt(sleepers, 0);
	}
	return lost;
}

TEST(no_order_of_events_loses_a_wakeup)
{
	ck_assert_uint_eq(count_lost_wakeups(), 0);
}

TEST(removing_any_one_fence_loses_a_wakeup)
{
	count_lost_wakeups();
	ck_assert_int_eq(fence_count, 3);
	for (int i = 0; i < fence_count; i++) {
		removed_line = fence_lines[i];
		ck_assert_msg(count_lost_wakeups(), "the fence at line %d is not needed",
			      removed_line);
	}
}
