#include "runtime/shard.h"

#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/descriptor.h"

void shard_init(struct shard *shard, struct runtime *runtime, unsigned index)
{
	*shard = (struct shard){ .lock = LOCK_INIT(LOCK_SHARD + index),
				 .timers.now_ns = clock_now_ns,
				 .runtime = runtime,
				 .index = index,
				 .is_in_use = index == 0,
				 .events_lock = LOCK_INIT(LOCK_EVENTS + index) };
	list_init(&shard->tasks);
}

COLD void shard_set_alarm(struct shard *shard)
{
	uint64_t first_ns = timers_deadline(&shard->timers);
	struct itimerspec setting = { 0 };

	assert(shard_is_locked(shard));
	if (!shard->alarm)
		return;
	if (shard->wants_loop)
		shard->alarm_ns = 1;
	else
		shard->alarm_ns = first_ns == TIMER_NEVER ? first_ns : first_ns + shard->slack_ns;
	if (shard->alarm_ns != TIMER_NEVER)
		setting.it_value = clock_timespec(shard->alarm_ns);
	if (descriptor_is_ours(shard->alarm_fd))
		timerfd_settime(shard->alarm_fd, TFD_TIMER_ABSTIME, &setting, NULL);
}

void shard_wake_loop(struct shard *shard)
{
	if (shard->wants_loop)
		return;
	shard->wants_loop = true;
	shard_set_alarm(shard);
}
