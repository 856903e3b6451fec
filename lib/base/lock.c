#include "base/lock.h"

#include "base/clock.h"
#include "base/sys.h"

#define FIRST_WAIT_NS 250
/* By then the holder is more likely to be waiting for our core than to be running on another. */
#define LONGEST_SPIN_NS (2 * NS_PER_US)
#define LONGEST_NAP_NS (100 * NS_PER_US)

static void stay_away(uint64_t wait_ns)
{
	struct timespec nap = clock_timespec(wait_ns);
	uint64_t end_ns = clock_now_ns() + wait_ns;
	int saved_errno = errno;

	if (wait_ns > LONGEST_SPIN_NS)
		sys(clock_nanosleep, CLOCK_MONOTONIC, 0, &nap, NULL);
	while (clock_now_ns() < end_ns)
		continue;
	errno = saved_errno;
}

static bool await(struct lock *lock, uint64_t patience_ns, bool yields)
{
	uint64_t start_ns = clock_now_ns();

	for (uint64_t wait_ns = FIRST_WAIT_NS;
	     (yields && load_relaxed(&lock->demands)) || !lock_try(lock);
	     wait_ns = MIN(2 * wait_ns, LONGEST_NAP_NS)) {
		if (clock_now_ns() - start_ns > patience_ns)
			return false;
		stay_away(wait_ns);
	}
	return true;
}

bool lock_await(struct lock *lock, uint64_t patience_ns)
{
	return await(lock, patience_ns, true);
}

bool lock_demand(struct lock *lock, uint64_t patience_ns)
{
	bool is_ours = lock_try(lock);

	if (!is_ours) {
		lock->demands++;
		is_ours = await(lock, patience_ns, false);
		lock->demands--;
	}
	return is_ours;
}
