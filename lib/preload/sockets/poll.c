#include "preload/sockets/poll.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "base/signals.h"
#include "base/spin.h"
#include "base/sys.h"
#include "preload/replace.h"
#include "preload/sockets/announce.h"
#include "preload/sockets/connection.h"
#include "preload/sockets/handlers.h"
#include "preload/sockets/reads.h"

/* The rsockets are polled for this long between system calls, about as long as those take. */
#define ROUND_NS (4 * NS_PER_US)

/* One of the program's waits. */
struct wait {
	/* The call with a timeout of 0. Returns the number of events, or a negative one. */
	int (*look)(const struct wait *wait);
	bool may_sleep;
	const sigset_t *mask; /* the one that the call sleeps with, or NULL */
	bool restarts;	      /* after a signal handler that has SA_RESTART */
	void *events;	      /* poll()'s array, or select()'s three sets */
	nfds_t count;
	struct announcements *epoll;
};

static unsigned poll_bridges(const struct wait *wait)
{
	return wait->epoll ? announcements_gather(wait->epoll) : bridges_poll(NULL, NULL);
}

static int look(const struct wait *wait)
{
	int result;

	bridges_pause();
	result = wait->look(wait);
	bridges_resume();
	return result;
}

/* A round first yields the CPU, in case the peer needs it, and ends as soon as data moves. */
static void poll_for_a_round(const struct wait *wait)
{
	uint64_t activity, end_ns;

	bridges_pause();
	sched_yield();
	bridges_resume();
	activity = connections_activity;
	end_ns = clock_now_ns() + ROUND_NS;
	while (poll_bridges(wait) && activity == connections_activity && clock_now_ns() < end_ns)
		continue;
}

/* Returns the result of the last look(). */
static int spin(const struct wait *wait, unsigned count)
{
	static _Thread_local struct spin history;
	/* One thread spins at a time, so no other may start before this. Guarded by the lock. */
	static uint64_t taken_until_ns;
	uint64_t end_ns = spin_begin(&history, count);
	int result = 0;

	if (!end_ns || clock_now_ns() < taken_until_ns)
		return 0;
	taken_until_ns = end_ns;
	while (!result && !list_is_empty(&polled_bridges) && clock_now_ns() < end_ns) {
		poll_for_a_round(wait);
		result = look(wait);
	}
	taken_until_ns = 0;
	spin_end(&history, end_ns, result);
	return result;
}

/* A signal that was held during the spin would be delivered before libc's wait, and not end it. */
static bool is_interrupted(const struct wait *wait)
{
	sigset_t blocked = *handlers_block();

	if (wait->mask)
		sigorset(&blocked, &blocked, wait->mask);
	return signals_would_interrupt(&blocked, wait->restarts);
}

/* Returns the number of events, or -EINTR. With 0, libc is to wait or to report another error. */
static int prepare_locked(const struct wait *wait)
{
	unsigned count = poll_bridges(wait);
	int result;

	if (!count || !(wait->may_sleep || (wait->epoll && wait->epoll->count)))
		return 0;
	result = look(wait);
	/* A signal that only the call's mask allows needs libc's call, so do not spin. */
	if (!result && !(wait->mask && signals_are_pending(wait->mask)))
		result = spin(wait, count);
	if (result > 0)
		return result;
	bridges_stop_polling();
	return is_interrupted(wait) ? -EINTR : 0;
}

/* Returns what the program's call is to return, or 0 if libc is to make it. */
static int prepare(const struct wait *wait)
{
	int result;

	if (!reads_report_wait())
		return 0;
	pthread_testcancel();
	if (!bridges_enter_for_data())
		return 0;
	result = prepare_locked(wait);
	bridges_unlock();
	return (int)sys_return(result);
}

static int look_by_poll(const struct wait *wait)
{
	return NEXT_LIKE(poll, poll)(wait->events, wait->count, 0);
}

static int look_by_epoll(const struct wait *wait)
{
	return announcements_complete(wait->epoll);
}

int polling_await_readable(int fd)
{
	struct wait wait = { look_by_poll, true, NULL, true, &(struct pollfd){ fd, POLLIN }, 1 };

	return prepare_locked(&wait) == -EINTR ? -EINTR : 0;
}

static int prepare_poll(struct pollfd *fds, nfds_t count, bool may_sleep, const sigset_t *mask)
{
	return prepare(&(struct wait){ look_by_poll, may_sleep, mask, false, fds, count });
}

static int prepare_epoll(int set, void *events, int room, bool may_sleep, const sigset_t *mask)
{
	struct announcements call = { set, events, events ? room : 0 };

	return prepare(&(struct wait){ look_by_epoll, may_sleep, mask, .epoll = &call });
}

/* A program's sets may be shorter than an fd_set. */
static int look_by_select(const struct wait *wait)
{
	fd_set *const *sets = wait->events, copies[3] = { 0 };

	for (int i = 0; i < 3; i++)
		if (sets[i])
			memcpy(&copies[i], sets[i],
			       howmany(wait->count, NFDBITS) * sizeof(fd_mask));
	return sys(pselect6, (int)wait->count, &copies[0], &copies[1], &copies[2],
		   &(struct timespec){ 0 }, NULL);
}

/* The events were found in copies of the sets, so libc has to find them again. */
static int prepare_select(int limit, fd_set *in, fd_set *out, fd_set *exceptional, bool may_sleep,
			  const sigset_t *mask)
{
	int result = prepare(&(struct wait){ look_by_select, may_sleep, mask, false,
					     (fd_set *[]){ in, out, exceptional },
					     MIN(MAX(limit, 0), FD_SETSIZE) });

	return MIN(result, 0);
}

/* Spinning could make a wait of under 1 ms much longer, or hide an invalid timeout from libc. */
static bool is_long(const struct timespec *timeout)
{
	return !timeout || (timeout->tv_sec >= 0 && (uint64_t)timeout->tv_nsec < NS_PER_S &&
			    (timeout->tv_sec || timeout->tv_nsec >= (long)NS_PER_MS));
}

#define WAIT(name, parameters, arguments, preparation)                                             \
	REPLACE(int, name, UNWRAP parameters)                                                      \
	{                                                                                          \
		int result = preparation;                                                          \
                                                                                                   \
		return result ? result : NEXT(name)(UNWRAP arguments);                             \
	}

/* clang-format off */
#define FDS struct pollfd *fds, nfds_t count
#define SETS int limit, fd_set *in, fd_set *out, fd_set *other
#define EVENTS int set, void *events, int room
#define TIME_AND_MASK const struct timespec *time, const sigset_t *mask

WAIT(poll,         (FDS, int ms),                     (fds, count, ms),
     prepare_poll(fds, count, ms, NULL))
WAIT(__poll_chk,   (FDS, int ms, size_t size),        (fds, count, ms, size),
     count > size / sizeof(*fds) ? 0 : prepare_poll(fds, count, ms, NULL))
WAIT(ppoll,        (FDS, TIME_AND_MASK),              (fds, count, time, mask),
     prepare_poll(fds, count, is_long(time), mask))
WAIT(__ppoll_chk,  (FDS, TIME_AND_MASK, size_t size), (fds, count, time, mask, size),
     count > size / sizeof(*fds) ? 0 : prepare_poll(fds, count, is_long(time), mask))
WAIT(select,       (SETS, struct timeval *time),      (limit, in, out, other, time),
     prepare_select(limit, in, out, other, !time || time->tv_sec || time->tv_usec >= 1000, NULL))
WAIT(pselect,      (SETS, TIME_AND_MASK),             (limit, in, out, other, time, mask),
     prepare_select(limit, in, out, other, is_long(time), mask))
WAIT(epoll_wait,   (EVENTS, int ms),                  (set, events, room, ms),
     prepare_epoll(set, events, room, ms, NULL))
WAIT(epoll_pwait,  (EVENTS, int ms, const void *mask), (set, events, room, ms, mask),
     prepare_epoll(set, events, room, ms, mask))
WAIT(epoll_pwait2, (EVENTS, TIME_AND_MASK),           (set, events, room, time, mask),
     prepare_epoll(set, events, room, is_long(time), mask))
/* clang-format on */
