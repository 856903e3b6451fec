#include "runtime/runtime.h"

#include "base/clock.h"
#include "base/sys.h"

void runtime_init(struct runtime *runtime)
{
	for (unsigned i = 0; i < SHARD_COUNT; i++)
		shard_init(&runtime->shards[i], runtime, i);
	runtime->loop_lock = (struct lock)LOCK_INIT(LOCK_LOOP);
	list_init(&runtime->event_queues);
}

bool runtime_is_own_user(const struct runtime *runtime, uid_t user)
{
	return user == runtime->first_user || user == geteuid();
}

void runtime_lock(struct runtime *runtime)
{
	shard_lock(runtime_main(runtime));
}

void runtime_unlock(struct runtime *runtime)
{
	shard_unlock(runtime_main(runtime));
}

void runtime_pause(void)
{
	assert(!lock_state.held);
	sys(clock_nanosleep, CLOCK_MONOTONIC, 0,
	    (struct timespec[]){ clock_timespec(2 * NS_PER_MS) }, NULL);
}

void runtime_lock_others(struct runtime *runtime)
{
	assert(runtime_is_locked(runtime));
	for (unsigned i = 1; i < SHARD_COUNT; i++)
		if (runtime->shards[i].is_in_use)
			shard_lock(&runtime->shards[i]);
}

void runtime_unlock_others(struct runtime *runtime)
{
	for (unsigned i = SHARD_COUNT - 1; i > 0; i--)
		if (runtime->shards[i].is_in_use)
			shard_unlock(&runtime->shards[i]);
}

struct shard *runtime_choose_shard(struct runtime *runtime, unsigned index)
{
	static _Thread_local unsigned ticket;
	struct shard *shard;

	assert(runtime_is_locked(runtime) && index < SHARD_COUNT);
	if (!index && !ticket)
		ticket = ++runtime->thread_count;
	shard = &runtime->shards[index ? index : (ticket - 1) % SHARD_COUNT];
	shard->is_in_use = true;
	return shard;
}

/* The locks that are left out are only ever taken under a shard's. */
void runtime_freeze(struct runtime *runtime)
{
	runtime_lock(runtime);
	runtime_lock_others(runtime);
	for (unsigned i = 0; i < SHARD_COUNT; i++)
		lock_take(&runtime->shards[i].events_lock);
	lock_take(&runtime->loop_lock);
}

static void release(struct lock *lock, bool in_child)
{
	if (in_child)
		lock_forget_waiters(lock);
	if (lock->rank_bit != 1U << LOCK_SHARD)
		lock_release(lock);
}

void runtime_thaw(struct runtime *runtime, bool in_child)
{
	release(&runtime->loop_lock, in_child);
	for (unsigned i = 0; i < SHARD_COUNT; i++) {
		release(&runtime->shards[i].events_lock, in_child);
		if (runtime->shards[i].is_in_use)
			release(&runtime->shards[i].lock, in_child);
	}
}

bool runtime_is_stuck(struct runtime *runtime)
{
	struct timespec limit;

	clock_gettime(CLOCK_REALTIME, &limit);
	limit.tv_sec++;
	for (unsigned i = 0; i < SHARD_COUNT; i++) {
		if (pthread_mutex_timedlock(&runtime->shards[i].lock.mutex, &limit))
			return true;
		pthread_mutex_unlock(&runtime->shards[i].lock.mutex);
	}
	return false;
}
