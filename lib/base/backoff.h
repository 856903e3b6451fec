/* Exponential backoff, for an optimisation that wastes time whenever it does not work. */
#pragma once

#include <stdbool.h>

/* Starts out zero. Each failure in a row doubles the number of tries that are skipped. */
struct backoff {
	unsigned penalty, skips;
};

static inline bool backoff_should_try(struct backoff *backoff)
{
	if (!backoff->skips)
		return true;
	backoff->skips--;
	return false;
}

static inline void backoff_record(struct backoff *backoff, bool has_worked)
{
	enum { MOST_SKIPS = 255 };

	backoff->skips = has_worked ? 0 : backoff->penalty;
	backoff->penalty =
		has_worked ? backoff->penalty / 2 : (2 * backoff->penalty + 1) & MOST_SKIPS;
}
