/* rselect(), by way of rpoll(). */
#include <limits.h>
#include <pthread.h>
#include <rdma/rsocket.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/sys.h"

enum { SELECT_SETS = 3, WORD_BITS = CHAR_BIT * sizeof(unsigned long) };

/* For each set: what is asked for, and what makes a descriptor ready. */
static const short asked[SELECT_SETS] = { POLLIN, POLLOUT, POLLPRI };
static const short answers[SELECT_SETS] = { POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR,
					    POLLPRI };

/* A program may pass sets larger than an fd_set, which FD_ISSET() can refuse. */
static unsigned long *word_of(fd_set *set, int fd)
{
	return (unsigned long *)set + fd / WORD_BITS;
}

static unsigned long bit_of(int fd)
{
	return 1UL << fd % WORD_BITS;
}

static nfds_t gather(int limit, fd_set *sets[SELECT_SETS], struct pollfd *fds)
{
	nfds_t count = 0;

	for (int fd = 0; fd < limit; fd++) {
		fds[count] = (struct pollfd){ fd };
		for (int i = 0; i < SELECT_SETS; i++)
			if (sets[i] && *word_of(sets[i], fd) & bit_of(fd))
				fds[count].events = (short)(fds[count].events | asked[i]);
		count += fds[count].events != 0;
	}
	return count;
}

static bool is_ready(const struct pollfd *fd, int set)
{
	return fd->events & asked[set] && fd->revents & answers[set];
}

/* A hang-up that no set asks about would end each poll at once, so that entry is disabled. */
static int count_ready(struct pollfd *fds, nfds_t count)
{
	int ready = 0;

	for (struct pollfd *fd = fds; fd < fds + count; fd++) {
		int sets = is_ready(fd, 0) + is_ready(fd, 1) + is_ready(fd, 2);

		if (fd->revents & POLLNVAL)
			return -EBADF;
		if (fd->revents && !sets)
			fd->fd = ~fd->fd;
		ready += sets;
	}
	return ready;
}

static void scatter(const struct pollfd *fds, nfds_t count, fd_set *sets[SELECT_SETS])
{
	for (const struct pollfd *one = fds; one < fds + count; one++) {
		int fd = one->fd < 0 ? ~one->fd : one->fd;

		for (int i = 0; i < SELECT_SETS; i++)
			if (sets[i] && !is_ready(one, i))
				*word_of(sets[i], fd) &= ~bit_of(fd);
	}
}

static int await(struct pollfd *fds, nfds_t count, struct timeval *timeout)
{
	uint64_t left_ns =
		timeout ? MIN(timeout->tv_sec, INT_MAX) * NS_PER_S + timeout->tv_usec * NS_PER_US
			: 0;
	uint64_t deadline_ns = clock_now_ns() + left_ns;
	int ready;

	do {
		uint64_t now_ns;

		ready = rpoll(fds, count, timeout ? clock_ms_until(deadline_ns) : -1);
		ready = ready < 0 ? -errno : count_ready(fds, count);
		now_ns = clock_now_ns();
		left_ns = deadline_ns - MIN(now_ns, deadline_ns);
	} while (!ready && (!timeout || left_ns));
	if (timeout)
		*timeout = clock_timeval(left_ns);
	return ready;
}

EXPORT int rselect(int nfds, fd_set *readfds, fd_set *writefds, fd_set *exceptfds,
		   struct timeval *timeout)
{
	fd_set *sets[] = { readfds, writefds, exceptfds };
	struct pollfd *fds;
	nfds_t count;
	int ready;

	if (nfds < 0 || (timeout && (timeout->tv_sec < 0 || timeout->tv_usec < 0)))
		return (int)sys_return(-EINVAL);
	fds = calloc(nfds + 1UL, sizeof(*fds));
	if (!fds)
		return -1;
	pthread_cleanup_push(free, fds);
	count = gather(nfds, sets, fds);
	ready = await(fds, count, timeout);
	if (ready >= 0)
		scatter(fds, count, sets);
	pthread_cleanup_pop(true);
	return (int)sys_return(ready);
}
