#include "strict/chaos.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/setting.h"
#include "base/sys.h"
#include "strict/suppressions.h"

#define LONGEST_DELAY_NS (50 * NS_PER_MS)

enum {
	FREEDOM_COUNT = STRICT_NAME_COUNT - STRICT_CHECK_COUNT,
	PLACE_COUNT = 1 << 14, /* places that share a counter merely age sooner */
	EARLY_VISITS = 8,
	EARLY_DELAYS = 32,
};

static uint32_t seed;
static _Atomic uint32_t visits[PLACE_COUNT];
static _Atomic uint32_t delays[FREEDOM_COUNT];

void chaos_start(void)
{
	const char *text = secure_getenv(settings[SETTING_CHAOS].variable);
	enum seed_choice choice = text ? setting_choose_seed(text, &seed) : SEED_NONE;

	if (choice == SEED_NONE) {
		setting_read(SETTING_CHAOS, &seed); /* which names a bad value */
		return;
	}
	if (choice == SEED_DRAWN)
		log_line("chaos with URCM_CHAOS=%u", seed);
	suppressions_start();
	strict_checks |= CHAOS_FREEDOMS;
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
	hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
	hash = (hash ^ hash >> 29) * UINT64_C(0x9e3779b97f4a7c15);
	return hash ^ hash >> 32;
}

/* Address randomisation moves neither a call within its page, nor one frame relative to another. */
NOINLINE uint64_t chaos_place(void)
{
	static _Thread_local uintptr_t first_frame;
	uintptr_t frame = (uintptr_t)__builtin_frame_address(0);

	first_frame = first_frame ?: frame;
	return mix((uintptr_t)__builtin_return_address(0) % 4096, frame - first_frame);
}

/*
 * In sixteenths. One delay often hides what another would show, so each seed favours one freedom,
 * and consecutive seeds take them in turn.
 */
static unsigned early_chance(enum strict_check freedom)
{
	if (seed % FREEDOM_COUNT == freedom - STRICT_CHECK_COUNT)
		return freedom == CHAOS_SLOW_CALL ? 10 : 14;
	return freedom == CHAOS_SLOW_CALL ? 2 : 5;
}

uint64_t chaos_choose(enum strict_check freedom, uint64_t place)
{
	_Atomic uint32_t *delay_count = &delays[freedom - STRICT_CHECK_COUNT];
	uint64_t key = mix(place, freedom), visit, cast, delay_ns;

	if (!strict_has(freedom))
		return 0;
	visit = visits[key % PLACE_COUNT]++;
	cast = mix(mix(key, seed), visit);
	visit = MAX(visit, (uint64_t)EARLY_VISITS);
	if ((cast >> 32) % (16 * visit) >= (uint64_t)early_chance(freedom) * EARLY_VISITS)
		return 0;
	delay_ns = (uint32_t)cast % LONGEST_DELAY_NS * EARLY_VISITS / visit;
	/* A program with very many places must not wait long at each. */
	return 1 + delay_ns * EARLY_DELAYS / MAX((*delay_count)++, (uint32_t)EARLY_DELAYS);
}

uint64_t chaos_choose_here(enum strict_check freedom, uint64_t place)
{
	uint64_t delay_ns = chaos_choose(freedom, place);
	struct backtrace here;

	if (!delay_ns)
		return 0;
	backtrace_take(&here);
	return suppressions_cover(freedom, &here) ? 0 : delay_ns;
}

/* The system call is no cancellation point, as libc's would be. A signal may end it early. */
void chaos_stall(uint64_t place)
{
	struct timespec delay = clock_timespec(chaos_choose_here(CHAOS_SLOW_CALL, place));

	if (delay.tv_nsec)
		sys(ppoll, NULL, 0L, &delay, NULL, 0L);
}
