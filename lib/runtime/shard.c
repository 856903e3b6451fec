#include "runtime/shard.h"

#include <sys/timerfd.h>

#include "base/descriptor.h"

struct shard shards[SHARD_COUNT + 1];

static void run_retries(struct timer *timer)
{
	struct shard *shard = container_of(timer, struct shard, retry_timer);

	list_move_all(&shard->tasks, &shard->retries);
}

void shard_retry(struct shard *shard, struct task *task)
{
	task_append(&shard->retries, task);
	if (!timer_is_running(&shard->retry_timer))
		timer_start_coarse(&shard->timers, &shard->retry_timer, NS_PER_MS / 4);
}

void shard_init(struct shard *shard, unsigned index)
{
	*shard = (struct shard){
		.lock = LOCK_INIT(index == SHARD_COUNT ? LOCK_CONTROL : LOCK_SHARD + index),
		.index = index,
		.is_in_use = index == 0,
		.tasks = LIST_INIT(shard->tasks),
		.timers.now_ns = clock_now_ns,
		.retries = LIST_INIT(shard->retries),
		.retry_timer.fire = run_retries,
		.backlogs = LIST_INIT(shard->backlogs),
		.links = LIST_INIT(shard->links),
		.active_links = LIST_INIT(shard->active_links),
		.token_fd = -1,
		.udp_inbox = LIST_INIT(shard->udp_inbox),
		.qps = LIST_INIT(shard->qps),
		.held_sends = LIST_INIT(shard->held_sends),
		.events_lock = LOCK_INIT(LOCK_EVENTS + index),
	};
}

struct shard *shard_choose(unsigned index)
{
	static _Thread_local unsigned ticket;
	static unsigned thread_count;
	struct shard *shard;

	assert(shard_is_locked(control_shard) && index < SHARD_COUNT);
	if (!index && !ticket)
		ticket = ++thread_count;
	shard = &shards[index ? index : (ticket - 1) % SHARD_COUNT];
	atomic_exchange(&shard->is_in_use, true);
	return shard;
}

COLD void shard_set_alarm(struct shard *shard)
{
	uint64_t first_ns = timers_deadline(&shard->timers);
	struct itimerspec setting = { 0 };

	assert(shard_is_locked(shard));
	if (!shard->alarm)
		return;
	shard->alarm_ns = first_ns == TIMER_NEVER ? first_ns : first_ns + shard->slack_ns;
	if (shard->alarm_ns != TIMER_NEVER)
		setting.it_value = clock_timespec(shard->alarm_ns);
	if (descriptor_is_ours(shard->alarm_fd))
		timerfd_settime(shard->alarm_fd, TFD_TIMER_ABSTIME, &setting, NULL);
}

NOINLINE void shard_advance_alarm(struct shard *shard)
{
	const struct timer *first = shard->timers.first;

	shard->timers.needs_review = false;
	if (first && first->due_ns + shard->slack_ns < shard->alarm_ns)
		shard_set_alarm(shard);
}

/* Locks */

void control_lock(void)
{
	shard_lock(control_shard);
}

void control_unlock(void)
{
	shard_unlock(control_shard);
}

void pause_briefly(void)
{
	assert(!lock_state.held);
	sys(clock_nanosleep, CLOCK_MONOTONIC, 0,
	    (struct timespec[]){ clock_timespec(2 * NS_PER_MS) }, NULL);
}

void data_shards_lock(void)
{
	assert(shard_is_locked(control_shard));
	for_each_data_shard(shard)
		if (shard->is_in_use)
			shard_lock(shard);
}

void data_shards_unlock(void)
{
	for_each_data_shard(shard)
		if (shard->is_in_use)
			shard_unlock(shard);
}

bool shards_are_stuck(void)
{
	uint64_t end_ns = clock_now_ns() + NS_PER_S;

	for_each_shard(shard)
		if (lock_is_stuck(&shard->lock, end_ns))
			return true;
	return false;
}

void shards_freeze(void)
{
	control_lock();
	for_each_data_shard(shard)
		shard_lock(shard);
	for_each_shard(shard)
		lock_take(&shard->events_lock);
}

void shards_thaw(bool in_child)
{
	for_each_shard(shard) {
		if (in_child) {
			lock_forget_waiters(&shard->events_lock);
			lock_forget_waiters(&shard->lock);
		}
		lock_release(&shard->events_lock);
		if (shard != control_shard)
			lock_release(&shard->lock);
	}
}
