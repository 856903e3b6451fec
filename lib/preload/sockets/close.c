/*
 * The calls that close or shut down a descriptor. A bridge would notice a close anyway. These
 * make it notice before the call returns, and keep the program from closing our
 * descriptors while its sockets depend on them.
 */
#include <limits.h>
#include <stdlib.h>

#include "base/descriptor.h"
#include "preload/replace.h"
#include "preload/sockets/bridge.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/errors.h"
#include "preload/sockets/notes.h"
#include "preload/sockets/options.h"
#include "preload/sockets/transfer.h"

/* Let the bridge @id, if any, see what the call has done. Returns @result, which is the call's. */
static int serve_after(uint64_t id, int result)
{
	struct bridge *bridge;

	if (!id || !bridges_enter())
		return result;
	bridge = bridge_find(id);
	if (bridge)
		bridge->serve(bridge);
	bridges_unlock();
	return result;
}

/* Returns the id of the bridged socket at @fd, or 0. */
static uint64_t prepare_to_close(int fd)
{
	uint64_t id = hint_verify(fd);

	notes_close(fd);
	/* The option may have come from a listener, or been set in another process. */
	if (id && option_has_zero_linger(fd)) {
		struct bridge *bridge = bridge_enter(fd);

		if (bridge) {
			bridge->has_zero_linger = true;
			bridges_unlock();
		}
	}
	return id;
}

/* Our descriptors stay protected after the last close, while its data is being delivered. */
static bool is_protected(int fd)
{
	int saved_errno = errno;
	bool is_ours =
		rfcntl(-1, RSOCKET_IS_IN_USE) > 0 && bridges_were_used() && descriptor_is_ours(fd);

	errno = saved_errno;
	return is_ours;
}

REPLACE(int, close, int fd)
{
	uint64_t id = prepare_to_close(fd);

	if (!id && is_protected(fd))
		return (int)sys_return(-EBADF);
	return serve_after(id, NEXT(close)(fd));
}

REPLACE(int, shutdown, int fd, int how)
{
	uint64_t id = hint_verify(fd);

	queue_announced_data(fd);
	/* A later read finds the end of the data because of this call, and not of an error. */
	if ((how == SHUT_RD || how == SHUT_RDWR) && is_bridged(fd))
		errors_dismiss(fd);
	return serve_after(id, NEXT(shutdown)(fd, how));
}

REPLACE(int, dup2, int fd, int copy)
{
	uint64_t id = prepare_to_close(copy);

	if (is_protected(copy))
		return (int)sys_return(-EBUSY);
	return serve_after(id, notes_copy(fd, NEXT(dup2)(fd, copy)));
}

REPLACE(int, dup3, int fd, int copy, int flags)
{
	uint64_t id = prepare_to_close(copy);

	if (is_protected(copy))
		return (int)sys_return(-EBUSY);
	return serve_after(id, notes_copy(fd, NEXT(dup3)(fd, copy, flags)));
}

static void close_one(int fd, void *unused)
{
	uint64_t id = prepare_to_close(fd);

	serve_after(id, sys(close, fd));
}

/* A closed socket may still be delivering data, so ours are spared even after the last bridge. */
REPLACE(int, close_range, unsigned first, unsigned last, int flags)
{
	if (flags || first > last || !bridges_were_used())
		return NEXT(close_range) ? NEXT(close_range)(first, last, flags)
					 : (int)sys_return(-ENOSYS);
	descriptors_each(first, last, close_one, NULL);
	return 0;
}

REPLACE(void, closefrom, int first)
{
	if (bridges_were_used() || !NEXT(closefrom))
		descriptors_each(MAX(first, 0), UINT_MAX, close_one, NULL);
	else
		NEXT(closefrom)(first);
}
