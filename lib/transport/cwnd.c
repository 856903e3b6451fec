#include "transport/cwnd.h"

#include <assert.h>

enum {
	FIRST_LIMIT = 16,
	SMALLEST_LIMIT = 4,
	LARGEST_LIMIT = 2048,
	/* Bursts may overshoot the limit, so they are kept to this fraction of it. */
	BURSTS_PER_LIMIT = 2,
};

void cwnd_init(struct cwnd *cwnd)
{
	*cwnd = (struct cwnd){ .limit = FIRST_LIMIT, .threshold = LARGEST_LIMIT };
	list_init(&cwnd->waiters);
}

static bool has_turn(const struct cwnd_share *share)
{
	const struct list *waiters = &share->cwnd->waiters;

	return list_is_empty(waiters) || waiters->next == &share->in_waiters;
}

bool cwnd_has_room(const struct cwnd_share *share, uint32_t pending)
{
	const struct cwnd *cwnd = share->cwnd;

	return !cwnd || (has_turn(share) && cwnd->in_flight + pending < cwnd->limit);
}

uint32_t cwnd_burst_packets(const struct cwnd_share *share)
{
	return share->cwnd ? power_of_two_from(share->cwnd->limit / BURSTS_PER_LIMIT + 1) / 2 : 1;
}

static void wake_next(const struct cwnd *cwnd)
{
	struct cwnd_share *first;

	if (list_is_empty(&cwnd->waiters) || cwnd->in_flight >= cwnd->limit)
		return;
	first = container_of(cwnd->waiters.next, struct cwnd_share, in_waiters);
	first->wake(first);
}

void cwnd_charge(struct cwnd_share *share, uint32_t in_flight)
{
	bool makes_room = in_flight < share->in_flight;

	if (!share->cwnd)
		return;
	assert(share->in_flight <= share->cwnd->in_flight);
	share->cwnd->in_flight += in_flight - share->in_flight;
	share->in_flight = in_flight;
	if (makes_room)
		wake_next(share->cwnd);
}

void cwnd_end_turn(struct cwnd_share *share, enum cwnd_want want)
{
	struct cwnd *cwnd = share->cwnd;

	if (!cwnd)
		return;
	list_remove(&share->in_waiters);
	if (cwnd->write_firsts_end == share)
		cwnd->write_firsts_end = NULL;
	share->want = want;
	if (want == CWND_WRITE_FIRST && cwnd->write_firsts_end)
		list_insert_after(&cwnd->write_firsts_end->in_waiters, &share->in_waiters);
	else if (want != CWND_NOTHING)
		list_append(&cwnd->waiters, &share->in_waiters);
	if (want == CWND_WRITE_FIRST)
		cwnd->write_firsts_end = share;
	wake_next(cwnd);
}

enum cwnd_want cwnd_next_want(const struct cwnd_share *share)
{
	const struct list *next = share->in_waiters.next;

	if (!list_is_linked(&share->in_waiters) || next == &share->cwnd->waiters)
		return CWND_NOTHING;
	return container_of(next, struct cwnd_share, in_waiters)->want;
}

void cwnd_acked(struct cwnd_share *share, uint32_t count)
{
	struct cwnd *cwnd = share->cwnd;

	if (!cwnd)
		return;
	assert(cwnd->limit >= SMALLEST_LIMIT && cwnd->limit <= LARGEST_LIMIT);
	cwnd->recovering -= MIN(cwnd->recovering, count);
	/* Traffic that stays far below the limit does not show that a higher one would be safe. */
	if (2 * cwnd->in_flight < cwnd->limit)
		return;
	if (cwnd->limit < cwnd->threshold) {
		cwnd->limit = MIN(cwnd->limit + count, cwnd->threshold);
	} else if ((cwnd->credit += count) >= cwnd->limit) {
		cwnd->credit = 0;
		cwnd->limit = MIN(cwnd->limit + 1, LARGEST_LIMIT);
	}
	wake_next(cwnd);
}

/* One buffer overflow loses packets of many QPs, and must halve the cwnd only once. */
void cwnd_lost(struct cwnd_share *share)
{
	struct cwnd *cwnd = share->cwnd;

	if (!cwnd || cwnd->recovering)
		return;
	cwnd->limit = cwnd->threshold = MAX(cwnd->limit / 2, SMALLEST_LIMIT);
	cwnd->recovering = cwnd->limit;
}
