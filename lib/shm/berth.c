#include "shm/berth.h"

#include <errno.h>

enum { MAX_LINKS = 8192 };

/* What one lane writes often has a cache line to itself, which the others do not read. */
static struct berth {
	alignas(CACHE_LINE) const _Atomic uint32_t *_Atomic next_word;
	struct shared *shared;
	bool is_taken;
} berths[MAX_LINKS];

static struct {
	alignas(CACHE_LINE) _Atomic int count;
} blocked[LANE_COUNT];

static lane_number readers[MAX_LINKS];
static _Atomic unsigned berth_count;

int berth_take(void)
{
	unsigned i = 0;

	while (i < MAX_LINKS && berths[i].is_taken)
		i++;
	if (i == MAX_LINKS || (!berths[i].shared && !(berths[i].shared = shared_reserve())))
		return -ENOMEM;
	berths[i].is_taken = true;
	if (i == berth_count)
		berth_count++;
	return (int)i;
}

void berth_leave(unsigned berth)
{
	berth_show(berth, NULL);
	shared_clear(berths[berth].shared);
	berths[berth].is_taken = false;
}

struct shared *berth_memory(unsigned berth)
{
	return berths[berth].shared;
}

void berth_show(unsigned berth, const _Atomic uint32_t *next_word)
{
	atomic_store_explicit(&berths[berth].next_word, next_word, memory_order_release);
}

void berth_assign(unsigned berth, unsigned reader)
{
	store_relaxed(&readers[berth], reader);
}

void berths_add_blocked(unsigned lane, int count)
{
	store_relaxed(&blocked[lane].count, load_relaxed(&blocked[lane].count) + count);
}

static bool has_records(unsigned berth)
{
	const _Atomic uint32_t *word =
		atomic_load_explicit(&berths[berth].next_word, memory_order_acquire);

	return word && load_relaxed(word);
}

bool berths_may_have_work(unsigned lane)
{
	for (unsigned i = 0, count = load_relaxed(&berth_count); i < count; i++) {
		unsigned reader = load_relaxed(&readers[i]);

		if ((reader == LANE_ANY || reader == lane || lane == LANE_ANY) && has_records(i))
			return true;
	}
	if (lane != LANE_ANY)
		return load_relaxed(&blocked[lane].count);
	for (unsigned i = 0, count = load_relaxed(&lane_count); i < count; i++)
		if (load_relaxed(&blocked[i].count))
			return true;
	return false;
}
