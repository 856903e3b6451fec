#include "base/random.h"
#include "base/fork.h"

#include "base/log.h"
#include "base/sys.h"
#include "base/util.h"

/* getrandom() never returns a short count for up to 256 bytes. */
static _Thread_local uint64_t stock[256 / sizeof(uint64_t)];
static _Thread_local unsigned left;

int random_prepare(void)
{
	int result = 0;

	while (!left && (result = sys(getrandom, stock, sizeof(stock), 0)) == -EINTR)
		continue;
	if (result < 0) {
		log_warn("getrandom has failed (%s), and keys cannot be made without it",
			 error_text(result));
		return result;
	}
	if (!left)
		left = ARRAY_SIZE(stock);
	return 0;
}

uint64_t random_u64(void)
{
	return random_prepare() ? 0 : stock[--left];
}

uint32_t random_u32(void)
{
	return (uint32_t)random_u64();
}

ON_FORK(FORK_RANDOM)
{
	if (phase == FORK_IN_CHILD)
		left = 0;
}
