#include "base/copy.h"

#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/clock.h"

/*
 * Above this, the C library copies with a string instruction on x86, and some processors run that
 * at half the speed when the lines are in another core's cache. A compiler that could see the limit
 * would use the same instruction.
 */
static const volatile size_t longest_piece = 2048;

static void *copy_in_pieces(void *to, const void *from, size_t size)
{
	size_t piece = longest_piece;

	for (; size > piece; size -= piece) {
		to = (uint8_t *)memcpy(to, from, piece) + piece;
		from = (const uint8_t *)from + piece;
	}
	/* ThreadSanitizer sees a memcpy(), but not a mempcpy(). */
	return (uint8_t *)memcpy(to, from, size) + size;
}

/* The prefetcher runs only so far ahead in one stream, so four streams are copied at once. */
void copy_from_other_core(uint8_t *to, const uint8_t *from, size_t size)
{
	enum { RUNS = 4, SHORTEST_RUN = 4096 };
	size_t run = size / RUNS < SHORTEST_RUN ? 0 : size / RUNS / CACHE_LINE * CACHE_LINE;

	for (size_t done = 0; done < run; done += CACHE_LINE)
#pragma GCC unroll 4
		for (size_t i = 0; i < RUNS; i++)
			memcpy(&to[i * run + done], &from[i * run + done], CACHE_LINE);
	copy_in_pieces(&to[RUNS * run], &from[RUNS * run], size - RUNS * run);
}

enum { LEAST_TIMED = 16 << 10, COPIES_PER_TRIAL = 64 };

/* Copy with non-temporal stores. Without SSE2 this is an ordinary copy. */
static void *copy_past_cache(uint8_t *to, const uint8_t *from, size_t size)
{
#ifdef __SSE2__
	size_t done = -(uintptr_t)to % CACHE_LINE, end = size - (size - done) % CACHE_LINE;

	memcpy(to, from, done);
	for (; done < end; done += sizeof(__m128i))
		_mm_stream_si128((__m128i *)&to[done],
				 _mm_loadu_si128((const __m128i *)&from[done]));
	/* These stores are not ordered before the one that publishes them. */
	_mm_sfence();
	return mempcpy(&to[done], &from[done], size - done);
#else
	return copy_in_pieces(to, from, size);
#endif
}

/* Keep a moving average. A sample counts as at most twice that, in case we were preempted. */
static void learn_cost(uint32_t *cost, uint64_t sample)
{
	*cost = *cost ? (3 * (uint64_t)*cost + MIN(sample, 2 * (uint64_t)*cost)) / 4
		      : MIN(sample, NS_PER_MS);
}

/* Going past the cache costs the reader more too, so it has to win by a margin. */
static uint32_t weighed_cost(const struct copier *copier, enum copy_way way)
{
	return way == COPY_PAST_CACHE ? copier->costs[way] * 3 / 2 : copier->costs[way];
}

/* Use the cheapest way, except that every 64th copy tries one of the other ways, in turn. */
static enum copy_way choose_way(struct copier *copier)
{
	enum copy_way best = COPY_IN_PIECES;

	for (enum copy_way way = best + 1; way < COPY_WAY_COUNT; way++)
		if (copier->costs[way] && weighed_cost(copier, way) < weighed_cost(copier, best))
			best = way;
	if (++copier->count % COPIES_PER_TRIAL)
		return best;
	return (best + 1 + copier->count / COPIES_PER_TRIAL % (COPY_WAY_COUNT - 1)) %
	       COPY_WAY_COUNT;
}

static void *copy_timed(struct copier *copier, void *to, const void *from, size_t size)
{
	enum copy_way way = choose_way(copier);
	uint64_t start_ns = clock_now_ns();

	if (way == COPY_IN_PIECES)
		to = copy_in_pieces(to, from, size);
	else if (way == COPY_WHOLE)
		to = mempcpy(to, from, size);
	else
		to = copy_past_cache(to, from, size);
	learn_cost(&copier->costs[way], ((clock_now_ns() - start_ns) << 16) / size);
	return to;
}

void *copier_copy(struct copier *copier, void *to, const void *from, size_t size)
{
	return size < LEAST_TIMED || !copier ? copy_in_pieces(to, from, size)
					     : copy_timed(copier, to, from, size);
}
