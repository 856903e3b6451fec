/* Whether a gamble, such as waiting a moment for the next packet, has been paying off. */
#pragma once

#include <stdbool.h>

/* Starts out zero. Each loss in a row doubles the number of chances that are passed up. */
struct backoff {
	unsigned penalty, passes;
};

static inline bool backoff_should_try(struct backoff *habit)
{
	if (!habit->passes)
		return true;
	habit->passes--;
	return false;
}

static inline void backoff_record(struct backoff *habit, bool has_won)
{
	enum { MOST_PASSES = 255 };

	habit->passes = has_won ? 0 : habit->penalty;
	habit->penalty = has_won ? habit->penalty / 2 : (2 * habit->penalty + 1) & MOST_PASSES;
}
