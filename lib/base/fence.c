#include "base/fence.h"

#include <linux/membarrier.h>

#include "base/clock.h"
#include "base/sys.h"

/* A store leaves its core's buffer within microseconds, so a pause will do for a fence. */
#define PAUSE_NS (100 * NS_PER_US)

bool fence_is_quick;

static bool membarrier(int command)
{
	int saved_errno = errno, err = sys(membarrier, command, 0, 0);

	errno = saved_errno;
	return !err;
}

void fence_prepare(void)
{
	fence_is_quick = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

void fence_threads(void)
{
	if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
		return;
	for (uint64_t end_ns = clock_now_ns() + PAUSE_NS; clock_now_ns() < end_ns;)
		continue;
}
