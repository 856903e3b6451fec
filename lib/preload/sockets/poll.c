#include "preload/sockets/poll.h"

#include <sched.h>
#include <string.h>

#include "base/clock.h"
#include "base/signals.h"
#include "base/sys.h"
#include "preload/replace.h"
#include "preload/sockets/descriptors.h"

/* Longer than a sleeping peer takes to answer, so that two busy ends can get back to polling. */
#define SPIN_NS (200 * NS_PER_US)

/* Sleeping costs about this much more for each rsocket, which has to be armed and then wake us. */
#define SPIN_PER_SOCKET_NS (40 * NS_PER_US)
#define MAX_SPIN_NS (2 * NS_PER_MS)

/* A spin that overruns by this much gave its CPU to other work, so sleeping would be faster. */
#define OVERRUN_NS NS_PER_MS

/* Each spin in vain doubles the number of reads whose waits sleep at once, up to this. */
enum { MAX_SKIPPED_SPINS = 63 };

static _Thread_local struct {
	bool is_reader, has_waited;
	unsigned skips, skips_left;
} thread;

/* One thread spins at a time, so no other may until then. Guarded by the bridges' lock. */
static uint64_t spin_end_ns;

/* One of the program's waits. is_ready() looks at its descriptors without blocking. */
struct wait {
	bool (*is_ready)(const struct wait *wait);
	bool may_sleep;
	bool restarts; /* after a signal handler that has SA_RESTART */
	struct pollfd *fds;
	nfds_t count;
	fd_set *sets[3];
};

/* A thread that never waits, such as one in a pool of workers, would never poll the rsocket. */
void polling_note_read(struct bridge *bridge, bool will_wait)
{
	thread.is_reader = true;
	thread.has_waited |= will_wait;
	if (thread.has_waited)
		bridge_start_polling(bridge);
}

bool polling_is_reader(void)
{
	return thread.is_reader;
}

static bool check(const struct wait *wait)
{
	bool is_ready;

	bridges_pause();
	is_ready = wait->is_ready(wait);
	bridges_resume();
	return is_ready;
}

/* Each round yields the CPU, in case the peer needs it. */
static bool spin(const struct wait *wait, unsigned count)
{
	uint64_t start_ns = clock_now_ns();
	uint64_t length_ns = MIN(SPIN_NS + count * SPIN_PER_SOCKET_NS, MAX_SPIN_NS);
	bool has_won, is_ready = false;

	if (thread.skips_left >= count) {
		thread.skips_left -= count;
		return false;
	}
	if (start_ns < spin_end_ns)
		return false;
	spin_end_ns = start_ns + length_ns;
	while (!is_ready && !list_is_empty(&polled_bridges) &&
	       clock_now_ns() - start_ns < length_ns) {
		bridges_pause();
		sched_yield();
		bridges_resume();
		bridges_poll();
		is_ready = check(wait);
	}
	spin_end_ns = 0;
	has_won = is_ready && clock_now_ns() - start_ns < length_ns + OVERRUN_NS;
	thread.skips_left = has_won ? 0 : thread.skips;
	thread.skips = has_won ? thread.skips / 2 : MIN(2 * thread.skips + 1, MAX_SKIPPED_SPINS);
	return is_ready;
}

static int prepare_locked(const struct wait *wait)
{
	unsigned count = bridges_poll();

	if (!count || !wait->may_sleep || check(wait) || spin(wait, count))
		return 0;
	bridges_stop_polling();
	/* A signal held during the spin would be delivered before the wait, and not end it. */
	return signals_would_interrupt(bridges_saved_signals(), wait->restarts) ? -EINTR : 0;
}

/* Returns whether the wait is to go ahead. If not, errno is EINTR. */
static bool prepare(const struct wait *wait)
{
	int err;

	thread.has_waited = true;
	if (!thread.is_reader || !bridges_enter_for_data())
		return true;
	err = prepare_locked(wait);
	bridges_unlock();
	return !sys_return(err);
}

/* An error counts as ready, so that libc's call reports it. */
static bool has_ready_fd(const struct wait *wait)
{
	return poll_many_now(wait->fds, wait->count);
}

int polling_await_readable(int fd)
{
	return prepare_locked(
		&(struct wait){ has_ready_fd, true, true, &(struct pollfd){ fd, POLLIN }, 1 });
}

static bool prepare_poll(struct pollfd *fds, nfds_t count, bool may_sleep)
{
	return prepare(&(struct wait){ has_ready_fd, may_sleep, false, fds, count });
}

static bool prepare_epoll(int set, bool may_sleep)
{
	return prepare_poll(&(struct pollfd){ set, POLLIN }, 1, may_sleep);
}

/* A program's sets may be shorter than an fd_set. */
static bool has_ready_set(const struct wait *wait)
{
	fd_set copies[3] = { 0 };

	for (int i = 0; i < 3; i++)
		if (wait->sets[i])
			memcpy(&copies[i], wait->sets[i],
			       howmany(wait->count, NFDBITS) * sizeof(fd_mask));
	return sys(pselect6, (int)wait->count, &copies[0], &copies[1], &copies[2],
		   &(struct timespec){ 0 }, NULL);
}

static bool prepare_select(int limit, fd_set *in, fd_set *out, fd_set *exceptional, bool may_sleep)
{
	return prepare(&(struct wait){ has_ready_set, may_sleep,
				       .count = MIN(MAX(limit, 0), FD_SETSIZE),
				       .sets = { in, out, exceptional } });
}

/* A wait of less than a millisecond does not spin, which could make it much longer. */
static bool is_long(const struct timespec *timeout)
{
	return !timeout || timeout->tv_sec || timeout->tv_nsec >= (long)NS_PER_MS;
}

#define WAIT(name, parameters, arguments, preparation)                                             \
	REPLACE(int, name, UNWRAP parameters)                                                      \
	{                                                                                          \
		return (preparation) ? NEXT(name)(UNWRAP arguments) : -1;                          \
	}

/* clang-format off */
#define FDS struct pollfd *fds, nfds_t count
#define SETS int limit, fd_set *in, fd_set *out, fd_set *other
#define EVENTS int set, void *events, int room
#define TIME_AND_MASK const struct timespec *time, const sigset_t *mask

WAIT(poll,         (FDS, int ms),                     (fds, count, ms),
     prepare_poll(fds, count, ms))
WAIT(__poll_chk,   (FDS, int ms, size_t size),        (fds, count, ms, size),
     count > size / sizeof(*fds) || prepare_poll(fds, count, ms))
WAIT(ppoll,        (FDS, TIME_AND_MASK),              (fds, count, time, mask),
     prepare_poll(fds, count, is_long(time)))
WAIT(__ppoll_chk,  (FDS, TIME_AND_MASK, size_t size), (fds, count, time, mask, size),
     count > size / sizeof(*fds) || prepare_poll(fds, count, is_long(time)))
WAIT(select,       (SETS, struct timeval *time),      (limit, in, out, other, time),
     prepare_select(limit, in, out, other, !time || time->tv_sec || time->tv_usec >= 1000))
WAIT(pselect,      (SETS, TIME_AND_MASK),             (limit, in, out, other, time, mask),
     prepare_select(limit, in, out, other, is_long(time)))
WAIT(epoll_wait,   (EVENTS, int ms),                  (set, events, room, ms),
     prepare_epoll(set, ms))
WAIT(epoll_pwait,  (EVENTS, int ms, const void *mask), (set, events, room, ms, mask),
     prepare_epoll(set, ms))
WAIT(epoll_pwait2, (EVENTS, TIME_AND_MASK),           (set, events, room, time, mask),
     prepare_epoll(set, is_long(time)))
/* clang-format on */
