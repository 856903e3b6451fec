#include "base/time_scale.h"

#include "base/setting.h"

enum { UNSCALED = 1000 };

static uint32_t thousandths = UNSCALED;

void time_scale_start(void)
{
	setting_read(SETTING_TIME_SCALE, &thousandths);
}

uint64_t time_scaled(uint64_t duration_ns)
{
	return thousandths == UNSCALED ? duration_ns : howmany(duration_ns, UNSCALED) * thousandths;
}
