#include "strict/chaos.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/hint.h"
#include "base/log.h"
#include "base/setting.h"
#include "base/sys.h"
#include "strict/suppressions.h"

enum {
	FREEDOM_COUNT = STRICT_NAME_COUNT - STRICT_CHECK_COUNT,
	PLACE_COUNT = 1 << 14, /* places that share a counter merely age sooner */
	EARLY_VISITS = 8,
	LAST_VISIT = 1 << 14,
};

_Atomic enum side chaos_side;

static uint32_t seed;
static _Atomic uint32_t visits[PLACE_COUNT];
static _Atomic uint64_t wanted_ns[FREEDOM_COUNT]; /* in all, before any was shortened */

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
	static FAST_THREAD_LOCAL uintptr_t first_frame;
	uintptr_t frame = (uintptr_t)__builtin_frame_address(0);

	first_frame = first_frame ?: frame;
	return mix((uintptr_t)__builtin_return_address(0) % 4096, frame - first_frame);
}

static _Atomic uint32_t *visits_of(uint64_t key)
{
	return &visits[key % PLACE_COUNT];
}

bool chaos_is_worn_out(enum strict_check freedom, uint64_t place)
{
	return load_relaxed(visits_of(mix(place, freedom))) >= LAST_VISIT;
}

bool chaos_visit_post(uint64_t place)
{
	_Atomic uint32_t *count = visits_of(mix(place, CHAOS_LATE_SEND));

	return load_relaxed(count) < LAST_VISIT && ++*count;
}

/* How a freedom is used on the early visits of a place. */
struct habit {
	unsigned sixteenths; /* the chance */
	unsigned longest_ms;
};

static const struct habit dominant = { 14, 160 }, eager = { 14, 80 }, quiet = { 4, 1 };

/*
 * A delay gives all else time to catch up, and so hides what another delay would show. Therefore
 * the seeds take turns at what is slow.
 */
enum turn { SLOW_PASSIVE_THREADS, SLOW_EVENTS, SLOW_ACTIVE_THREADS, SLOW_COMPLETIONS, TURN_COUNT };

static struct habit habit_at(enum stall_point point)
{
	enum turn turn = seed % TURN_COUNT;
	bool is_slow = (turn == SLOW_PASSIVE_THREADS && chaos_side != SIDE_ACTIVE) ||
		       (turn == SLOW_ACTIVE_THREADS && chaos_side != SIDE_PASSIVE);

	if (point == STALL_BEFORE_ARMING && seed % 3)
		return dominant;
	if (point == STALL_AFTER_ARMING && seed % 3 == 0)
		return (struct habit){ 12, 30 };
	if (!is_slow)
		return quiet;
	return point == STALL_AFTER_STARTING ? (struct habit){ 12, 80 } : (struct habit){ 4, 30 };
}

/* Every other QP is slow to send, so that its neighbours overtake it. */
static struct habit habit_of(enum strict_check freedom, uint64_t place)
{
	enum turn turn = seed % TURN_COUNT;

	switch (freedom) {
	case CHAOS_LATE_SEND:
		return turn == (place % 2 ? SLOW_COMPLETIONS : SLOW_EVENTS)
			       ? (struct habit){ 13, 40 }
			       : quiet;
	case CHAOS_LATE_COMPLETION:
		return turn == SLOW_COMPLETIONS ? (struct habit){ 11, 80 } : quiet;
	case CHAOS_LATE_EVENT:
		return turn == SLOW_EVENTS ? dominant : quiet;
	case CHAOS_LOST_PACKET:
	case CHAOS_LOST_DATAGRAM:
		return (struct habit){ 3, 20 };
	default:
		return eager;
	}
}

static uint64_t choose(enum strict_check freedom, uint64_t place, struct habit habit)
{
	uint64_t key = mix(place, freedom), visit, cast, delay_ns, total_ns;

	visit = (*visits_of(key))++;
	cast = mix(mix(key, seed), visit);
	visit = MAX(visit, (uint64_t)EARLY_VISITS);
	if ((cast >> 32) % (16 * visit) >= (uint64_t)habit.sixteenths * EARLY_VISITS)
		return 0;
	delay_ns = (uint32_t)cast % (habit.longest_ms * NS_PER_MS) * EARLY_VISITS / visit;
	/* A program with very many places must not wait long at each. */
	total_ns = delay_ns + atomic_fetch_add(&wanted_ns[freedom - STRICT_CHECK_COUNT], delay_ns);
	return 1 + delay_ns * NS_PER_S / MAX(total_ns, NS_PER_S);
}

static bool is_in_play(enum strict_check freedom, uint64_t place)
{
	return strict_has(freedom) && !chaos_is_worn_out(freedom, place);
}

uint64_t chaos_choose(enum strict_check freedom, uint64_t place)
{
	return is_in_play(freedom, place) ? choose(freedom, place, habit_of(freedom, place)) : 0;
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
NOINLINE static void stall(uint64_t place, enum stall_point point)
{
	uint64_t delay_ns = choose(CHAOS_SLOW_CALL, place, habit_at(point));
	struct timespec delay = clock_timespec(unless_suppressed(CHAOS_SLOW_CALL, delay_ns));

	if (delay.tv_nsec)
		sys(ppoll, NULL, 0L, &delay, NULL, 0L);
}

void chaos_stall(uint64_t place, enum stall_point point)
{
	if (is_in_play(CHAOS_SLOW_CALL, place))
		stall(place, point);
}
