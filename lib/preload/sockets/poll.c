/* poll() and select() with direct sockets among the descriptors. */
#include <stdlib.h>

#include "base/select.h"
#include "base/sys.h"
#include "preload/replace.h"
#include "preload/sockets/direct.h"

struct translation {
	nfds_t count;
	struct call *calls;
	struct pollfd *fds;
};

static void end_translation(struct translation *translation)
{
	for (nfds_t i = 0; i < translation->count; i++)
		call_end(&translation->calls[i]);
	free(translation->calls);
}

static int poll_translated(struct pollfd *fds, nfds_t count, int timeout_ms)
{
	struct translation ours __attribute__((cleanup(
		end_translation))) = { .calls = calloc(count, sizeof(struct call) + sizeof(*fds)) };
	int ready;

	if (!ours.calls)
		return -1;
	ours.fds = (struct pollfd *)(ours.calls + count);
	for (nfds_t i = 0; i < count; i++) {
		struct call call =
			call_begin(fds[i].fd, fds[i].events & POLLOUT ? OUTWARD : INWARD);

		ours.calls[ours.count++] = call;
		ours.fds[i] = (struct pollfd){ call.direct ? call.direct->rsocket : fds[i].fd,
					       fds[i].events };
	}
	ready = rpoll(ours.fds, count, timeout_ms);
	for (nfds_t i = 0; i < count; i++)
		fds[i].revents = ours.fds[i].revents;
	return ready;
}

REPLACE(int, poll, struct pollfd *fds, nfds_t count, int timeout_ms)
{
	for (nfds_t i = 0; fds && i < count; i++)
		if (direct_exists(fds[i].fd))
			return poll_translated(fds, count, timeout_ms);
	return NEXT(poll)(fds, count, timeout_ms);
}

REPLACE(int, __poll_chk, struct pollfd *fds, nfds_t count, int timeout_ms, size_t room)
{
	return count <= room / sizeof(*fds) ? replaced_poll(fds, count, timeout_ms)
					    : NEXT(__poll_chk)(fds, count, timeout_ms, room);
}

/* The first direct socket from @fd on that is in any of the sets; else @limit. */
static int next_direct(int fd, int limit, fd_set *sets[SELECT_SETS])
{
	while (fd < limit && !(direct_exists(fd) && select_events(sets, fd)))
		fd++;
	return fd;
}

REPLACE(int, select, int limit, fd_set *in, fd_set *out, fd_set *exceptional,
	struct timeval *timeout)
{
	fd_set *sets[SELECT_SETS] = { in, out, exceptional };

	if (next_direct(0, limit, sets) >= limit)
		return NEXT(select)(limit, in, out, exceptional, timeout);
	return select_by_poll(limit, sets, timeout, replaced_poll);
}

/* Only the kernel can change the signal mask and wait in one step, so these use the bridge. */

static int bridge_polled(const struct pollfd *fds, nfds_t count)
{
	int err = 0;

	for (nfds_t i = 0; fds && i < count && !err; i++)
		err = direct_to_bridge(fds[i].fd);
	return (int)sys_return(err);
}

REPLACE(int, ppoll, struct pollfd *fds, nfds_t count, const struct timespec *timeout,
	const sigset_t *mask)
{
	return bridge_polled(fds, count) ? -1 : NEXT(ppoll)(fds, count, timeout, mask);
}

REPLACE(int, __ppoll_chk, struct pollfd *fds, nfds_t count, const struct timespec *timeout,
	const sigset_t *mask, size_t room)
{
	return bridge_polled(fds, MIN(count, room / sizeof(*fds)))
		       ? -1
		       : NEXT(__ppoll_chk)(fds, count, timeout, mask, room);
}

REPLACE(int, pselect, int limit, fd_set *in, fd_set *out, fd_set *exceptional,
	const struct timespec *timeout, const sigset_t *mask)
{
	fd_set *sets[SELECT_SETS] = { in, out, exceptional };

	for (int fd = 0; (fd = next_direct(fd, limit, sets)) < limit; fd++)
		if (sys_return(direct_to_bridge(fd)))
			return -1;
	return NEXT(pselect)(limit, in, out, exceptional, timeout, mask);
}
