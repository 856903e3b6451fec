#include "base/random.h"

#include "base/sys.h"

uint64_t random_u64(void)
{
	uint64_t value = 0;

	/* So small a request is never cut short, and blocks only early in boot. */
	while (sys(getrandom, &value, sizeof(value), 0) == -EINTR)
		continue;
	return value;
}

uint32_t random_u32(void)
{
	return (uint32_t)random_u64();
}
