/*
 * base/fence.h where membarrier(2) is refused. This is not among the unit tests, because those also
 * run under qemu-user, which has no seccomp.
 */
#include "base/fence.h"

#include <errno.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "harness.h"
#include "sandbox.h"

/* A program may enter its sandbox before or after the library has been loaded. */
LOOP_TEST(a_fence_that_a_sandbox_refuses_is_a_pause_and_leaves_errno_alone, 2)
{
	bool is_refused_from_the_start = _i;
	uint64_t start_ns;

	fence_prepare();
	deny(SYS_membarrier, EPERM);
	if (is_refused_from_the_start) {
		fence_prepare();
		ck_assert(!fence_is_quick);
	}
	start_ns = clock_now_ns();
	errno = EDOM;
	fence_threads();
	ck_assert_int_eq(errno, EDOM);
	ck_assert_uint_ge(clock_now_ns() - start_ns, 100 * NS_PER_US);
}
