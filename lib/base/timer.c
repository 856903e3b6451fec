/* The timers form a pairing heap: no timer is due before its parent. */
#include "base/timer.h"

static void put(struct timer **place, struct timer *timer)
{
	*place = timer;
	if (timer)
		timer->place = place;
}

/* Join two heaps, whose roots have no siblings. */
static struct timer *meld(struct timer *a, struct timer *b)
{
	struct timer *parent, *child;

	if (!a || !b)
		return a ? a : b;
	parent = b->due_ns < a->due_ns ? b : a;
	child = parent == a ? b : a;
	put(&child->sibling, parent->child);
	put(&parent->child, child);
	return parent;
}

static struct timer *take_first(struct timer **siblings)
{
	struct timer *first = *siblings;

	if (first) {
		*siblings = first->sibling;
		first->sibling = NULL;
	}
	return first;
}

/* Meld in pairs from the left, then meld the pairs from the right, which keeps the heap shallow. */
static struct timer *meld_siblings(struct timer *siblings)
{
	struct timer *pairs = NULL, *heap = NULL;

	while (siblings) {
		struct timer *first = take_first(&siblings);
		struct timer *pair = meld(first, take_first(&siblings));

		pair->sibling = pairs;
		pairs = pair;
	}
	while (pairs)
		heap = meld(heap, take_first(&pairs));
	return heap;
}

void timer_stop(struct timers *timers, struct timer *timer)
{
	if (!timer_is_running(timer))
		return;
	put(timer->place, timer->sibling);
	put(&timers->first, meld(timers->first, meld_siblings(timer->child)));
	timer->child = timer->sibling = NULL;
	timer->place = NULL;
}

static void start_at(struct timers *timers, struct timer *timer, uint64_t due_ns)
{
	timer_stop(timers, timer);
	timer->due_ns = due_ns;
	timers->needs_review = true;
	put(&timers->first, meld(timers->first, timer));
}

void timer_start(struct timers *timers, struct timer *timer, uint64_t delay_ns)
{
	start_at(timers, timer, timers->now_ns() + delay_ns);
}

void timer_start_coarse(struct timers *timers, struct timer *timer, uint64_t delay_ns)
{
	start_at(timers, timer, roundup(timers->now_ns() + delay_ns, NS_PER_MS));
}

void timers_expire(struct timers *timers)
{
	uint64_t now_ns = timers->now_ns();

	while (timers->first && timers->first->due_ns <= now_ns) {
		struct timer *timer = timers->first;

		timer_stop(timers, timer);
		timer->fire(timer);
	}
}
