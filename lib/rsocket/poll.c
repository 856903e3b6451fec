#include <rdma/rsocket.h>

#include "base/util.h"

/* There are no rsockets to make, so every descriptor is an ordinary one. */
EXPORT int rpoll(struct pollfd *fds, nfds_t nfds, int timeout)
{
	return poll(fds, nfds, timeout);
}
