/* Each part is a coroutine. An order is tried by playing the story again from its start. */
#include "unit/interleave.h"

#include <string.h>
#include <ucontext.h>

#include "base/lock.h"
#include "harness.h"

enum { MOST_STORES = 32, MOST_TURNS = 512, MOST_STATES = 1 << 18, STACK_SIZE = 256 << 10 };

static struct part {
	ucontext_t context;
	struct lock_state locks;
	bool is_over;
	uint64_t history; /* a hash of its steps and of what it has read, and so of its state */
	unsigned store_count;
	struct store {
		volatile void *place;
		size_t size;
		uint64_t value;
	} stores[MOST_STORES];
	char stack[STACK_SIZE];
} parts[MOST_PARTS], *running;

static const struct story *story;
static ucontext_t checker;
static uint64_t memory_hash;

struct fences fences;

static uint64_t mix(uint64_t hash, uint64_t value)
{
	hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
	return (hash ^ hash >> 29) * UINT64_C(0xbf58476d1ce4e5b9) + 1;
}

/* Choosing who runs */

/* The order that is being tried, as far as it is new: a bit for each part that is left to try. */
static uint8_t untried[MOST_TURNS];
static unsigned turn, known_turns;

static uint64_t states[2 * MOST_STATES];
static unsigned state_count;

static bool is_new_state(void)
{
	uint64_t state = memory_hash;
	size_t index;

	for (unsigned i = 0; i < MOST_PARTS; i++)
		state = mix(state, parts[i].history + parts[i].is_over);
	for (index = (state >> 32) % ARRAY_SIZE(states); states[index];
	     index = (index + 1) % ARRAY_SIZE(states))
		if (states[index] == state)
			return false;
	if (++state_count > MOST_STATES || turn == MOST_TURNS)
		ck_abort_msg("the story is too long");
	states[index] = state;
	return true;
}

static unsigned unfinished_parts(void)
{
	unsigned set = 0;

	for (unsigned i = 0; i < MOST_PARTS; i++)
		set |= !parts[i].is_over << i;
	return set;
}

/* Returns NULL when every part is over, or all that could follow has been tried. */
static struct part *choose_part(void)
{
	if (turn == known_turns) {
		if (!unfinished_parts() || !is_new_state())
			return NULL;
		untried[known_turns++] = unfinished_parts();
	}
	return &parts[__builtin_ctz(untried[turn++])];
}

/* Take the next choice at the last turn that has one left. Returns false if none has. */
static bool next_order(void)
{
	for (; known_turns; known_turns--) {
		uint8_t *last = &untried[known_turns - 1];

		*last &= *last - 1;
		if (*last)
			return true;
	}
	return false;
}

static NOINLINE void take_turns(void)
{
	struct part *from = running, *to = choose_part();

	if (from == to)
		return;
	if (from)
		from->locks = lock_state;
	lock_state = to ? to->locks : (struct lock_state){ 0 };
	running = to;
	swapcontext(from ? &from->context : &checker, to ? &to->context : &checker);
}

static void wait_for_turn(void)
{
	running->history = mix(running->history, 0);
	take_turns();
}

/* The memory */

static bool is_modelled(const volatile void *place)
{
	return running && (uintptr_t)place - (uintptr_t)story->shared < story->shared_size;
}

static uint64_t value_at(const volatile void *place, size_t size)
{
	return size == sizeof(uint64_t) ? *(const volatile uint64_t *)place
					: *(const volatile uint32_t *)place;
}

uint64_t model_read(const volatile void *place, size_t size)
{
	uint64_t value = value_at(place, size);

	if (!is_modelled(place))
		return value;
	for (unsigned i = 0; i < running->store_count; i++)
		if (running->stores[i].place == place)
			value = running->stores[i].value;
	running->history = mix(running->history, value);
	return value;
}

void model_write(volatile void *place, size_t size, uint64_t value)
{
	uint64_t seed = mix(0, (uintptr_t)place);

	if (is_modelled(place))
		memory_hash ^= mix(seed, value_at(place, size)) ^ mix(seed, value);
	if (size == sizeof(uint64_t))
		*(volatile uint64_t *)place = value;
	else
		*(volatile uint32_t *)place = value;
}

void model_step(void)
{
	if (!running)
		return;
	wait_for_turn();
	for (unsigned i = 0; i < running->store_count; i++)
		model_write(running->stores[i].place, running->stores[i].size,
			    running->stores[i].value);
	running->store_count = 0;
}

uint64_t model_load(const volatile void *place, size_t size)
{
	if (is_modelled(place))
		wait_for_turn();
	return model_read(place, size);
}

void model_store(volatile void *place, size_t size, uint64_t value)
{
	if (!is_modelled(place) || !story->delays_stores) {
		model_exchange(place, size, value);
		return;
	}
	if (running->store_count == MOST_STORES)
		ck_abort_msg("too many stores without a fence");
	running->stores[running->store_count++] = (struct store){ place, size, value };
}

uint64_t model_exchange(volatile void *place, size_t size, uint64_t value)
{
	uint64_t old;

	if (is_modelled(place))
		model_step();
	old = model_read(place, size);
	model_write(place, size, value);
	return old;
}

bool model_compare_exchange(volatile void *place, size_t size, void *expected, uint64_t value)
{
	uint64_t old;
	bool is_equal;

	model_step();
	old = model_read(place, size);
	is_equal = old == value_at(expected, size);
	model_write(is_equal ? place : expected, size, is_equal ? value : old);
	return is_equal;
}

void model_fence(int line)
{
	int known = 0;

	while (known < fences.count && fences.lines[known] != line)
		known++;
	fences.lines[known] = line;
	fences.count += known == fences.count;
	if (line != fences.removed_line)
		model_step();
}

/* Playing */

void interleave_kill(unsigned part)
{
	parts[part].is_over = true;
}

static void play_part(void)
{
	story->parts[running - parts]();
	running->is_over = true;
	take_turns();
}

static NOINLINE void prepare(struct part *part)
{
	memset(part, 0, offsetof(struct part, stack));
	part->is_over = !story->parts[part - parts];
	getcontext(&part->context);
	part->context.uc_stack = (stack_t){ .ss_sp = part->stack, .ss_size = STACK_SIZE };
	makecontext(&part->context, play_part, 0);
}

void interleave(const struct story *new_story)
{
	story = new_story;
	memset(states, 0, sizeof(states));
	state_count = 0;
	do {
		memory_hash = turn = 0;
		story->start();
		for (unsigned i = 0; i < MOST_PARTS; i++)
			prepare(&parts[i]);
		take_turns();
		if (!unfinished_parts())
			story->end();
	} while (next_order());
}
