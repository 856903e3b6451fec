#include "transport/window.h"

enum {
	FIRST_LIMIT = 16,
	SMALLEST_LIMIT = 4,
	LARGEST_LIMIT = 128, /* about what a socket buffer of the default size holds */
};

void window_init(struct window *window)
{
	*window = (struct window){ .limit = FIRST_LIMIT, .threshold = LARGEST_LIMIT };
	list_init(&window->waiters);
}

static bool has_turn(const struct window_share *share)
{
	const struct list *waiters = &share->window->waiters;

	return list_is_empty(waiters) || waiters->next == &share->in_waiters;
}

bool window_has_room(const struct window_share *share, uint32_t pending)
{
	const struct window *window = share->window;

	return !window || (has_turn(share) && window->in_flight + pending < window->limit);
}

static void wake_next(const struct window *window)
{
	struct window_share *first;

	if (list_is_empty(&window->waiters) || window->in_flight >= window->limit)
		return;
	first = container_of(window->waiters.next, struct window_share, in_waiters);
	first->wake(first);
}

void window_charge(struct window_share *share, uint32_t in_flight)
{
	bool makes_room = in_flight < share->in_flight;

	if (!share->window)
		return;
	share->window->in_flight += in_flight - share->in_flight;
	share->in_flight = in_flight;
	if (makes_room)
		wake_next(share->window);
}

void window_end_turn(struct window_share *share, bool wants_more)
{
	if (!share->window)
		return;
	list_remove(&share->in_waiters);
	if (wants_more)
		list_append(&share->window->waiters, &share->in_waiters);
	wake_next(share->window);
}

void window_acked(struct window_share *share, uint32_t count)
{
	struct window *window = share->window;

	if (!window)
		return;
	window->recovering -= MIN(window->recovering, count);
	if (window->limit < window->threshold) {
		window->limit = MIN(window->limit + count, window->threshold);
	} else if ((window->credit += count) >= window->limit) {
		window->credit = 0;
		window->limit = MIN(window->limit + 1, LARGEST_LIMIT);
	}
	wake_next(window);
}

/* One overflow costs many QPs a packet, and must halve the window only once. */
void window_lost(struct window_share *share)
{
	struct window *window = share->window;

	if (!window || window->recovering)
		return;
	window->limit = window->threshold = MAX(window->limit / 2, SMALLEST_LIMIT);
	window->recovering = window->limit;
}
