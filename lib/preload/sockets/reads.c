#include "preload/sockets/reads.h"

#include "preload/sockets/descriptors.h"

enum { LONG_STREAK = 64, WAS_READ = 1 };

static _Thread_local struct {
	bool is_reader, has_waited;
} thread;

/*
 * A socket's stamp holds its id, the polling period of its latest reported read, and WAS_READ if it
 * has been read since its latest delivery. Sockets may share a stamp, which costs only time.
 */
static _Atomic uint64_t stamps[4096];

static _Atomic uint64_t *stamp_of(uint64_t id)
{
	return &stamps[id % ARRAY_SIZE(stamps)];
}

static uint64_t make_stamp(uint64_t id, unsigned period)
{
	return id << 32 | period << 1 | WAS_READ;
}

static bool is_for(uint64_t stamp, uint64_t id)
{
	return stamp >> 32 == (uint32_t)id;
}

static bool was_read(uint64_t id)
{
	uint64_t stamp = *stamp_of(id);

	return is_for(stamp, id) && stamp & WAS_READ;
}

/* urcm's own threads may hold its locks, so a stale hint must not lead them to take ours. */
uint64_t reads_guess_id(int fd)
{
	return thread.is_reader ? hint_get(fd) : hint_verify(fd);
}

/*
 * A socket's first read takes the lock, to check that it is not a listener. Reading a listener's
 * end would consume a connection.
 */
bool reads_need_report(uint64_t id)
{
	uint64_t old = *stamp_of(id), stamp = make_stamp(id, polling_period);

	thread.is_reader = true;
	if ((old | WAS_READ) != stamp)
		return thread.has_waited || !is_for(old, id);
	atomic_store_explicit(stamp_of(id), stamp, memory_order_relaxed);
	return false;
}

bool reads_report_wait(void)
{
	thread.has_waited = true;
	return thread.is_reader;
}

/* A thread that never waits, such as one in a pool of workers, would never poll the rsocket. */
void reads_report(struct bridge *bridge, int fd)
{
	uint64_t id = bridge->by_id.key;

	*stamp_of(id) = make_stamp(id, thread.has_waited ? polling_period : 0);
	if (!thread.has_waited)
		return;
	bridge->read_fd = fd;
	bridge_start_polling(bridge);
}

void reads_count_delivery(struct bridge *bridge)
{
	uint64_t id = bridge->by_id.key;

	bridge->read_streak = was_read(id) ? MIN(bridge->read_streak + 1, LONG_STREAK) : 0;
	*stamp_of(id) &= ~(uint64_t)WAS_READ;
}

bool reads_are_all_seen(const struct bridge *bridge)
{
	return bridge->read_streak == LONG_STREAK && was_read(bridge->by_id.key);
}

void reads_ask_for_report(const struct bridge *bridge)
{
	*stamp_of(bridge->by_id.key) = 0;
}
