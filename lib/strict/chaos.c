#include "strict/chaos.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/setting.h"
#include "base/sys.h"
#include "strict/suppressions.h"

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

/* How a freedom is used on the early visits of a place. */
struct habit {
	unsigned sixteenths; /* the chance */
	unsigned longest_ms;
};

static const struct habit insistent = { 9, 60 };

/*
 * A slow call or a late completion also gives all else time to catch up, and so hides what the
 * other freedoms would show. Each is therefore brief, except under every fourth seed.
 */
static struct habit habit_of(enum strict_check freedom)
{
	switch (freedom) {
	case CHAOS_SLOW_CALL:
		return seed % 4 == 0 ? (struct habit){ 5, 40 } : (struct habit){ 4, 2 };
	case CHAOS_LATE_COMPLETION:
		return seed % 4 == 2 ? insistent : (struct habit){ 8, 4 };
	case CHAOS_LATE_SEND:
		return (struct habit){ 7, 40 };
	case CHAOS_LOST_PACKET:
	case CHAOS_LOST_DATAGRAM:
		return (struct habit){ 3, 20 };
	default:
		return (struct habit){ 11, 80 };
	}
}

static uint64_t choose(enum strict_check freedom, uint64_t place, struct habit habit)
{
	_Atomic uint32_t *delay_count = &delays[freedom - STRICT_CHECK_COUNT];
	uint64_t key = mix(place, freedom), visit, cast, delay_ns;

	if (!strict_has(freedom))
		return 0;
	visit = visits[key % PLACE_COUNT]++;
	cast = mix(mix(key, seed), visit);
	visit = MAX(visit, (uint64_t)EARLY_VISITS);
	if ((cast >> 32) % (16 * visit) >= (uint64_t)habit.sixteenths * EARLY_VISITS)
		return 0;
	delay_ns = (uint32_t)cast % (habit.longest_ms * NS_PER_MS) * EARLY_VISITS / visit;
	/* A program with very many places must not wait long at each. */
	return 1 + delay_ns * EARLY_DELAYS / MAX((*delay_count)++, (uint32_t)EARLY_DELAYS);
}

uint64_t chaos_choose(enum strict_check freedom, uint64_t place)
{
	return choose(freedom, place, habit_of(freedom));
}

static uint64_t unless_suppressed(enum strict_check freedom, uint64_t delay_ns)
{
	struct backtrace here;

	if (!delay_ns)
		return 0;
	backtrace_take(&here);
	return suppressions_cover(freedom, &here) ? 0 : delay_ns;
}

uint64_t chaos_choose_here(enum strict_check freedom, uint64_t place)
{
	return unless_suppressed(freedom, chaos_choose(freedom, place));
}

/* The system call is no cancellation point, as libc's would be. A signal may end it early. */
void chaos_stall(uint64_t place, bool insists)
{
	uint64_t delay_ns =
		choose(CHAOS_SLOW_CALL, place, insists ? insistent : habit_of(CHAOS_SLOW_CALL));
	struct timespec delay = clock_timespec(unless_suppressed(CHAOS_SLOW_CALL, delay_ns));

	if (delay.tv_nsec)
		sys(ppoll, NULL, 0L, &delay, NULL, 0L);
}
