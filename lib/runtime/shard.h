/*
 * A shard is one lock, with the timers and the deferred tasks that it guards. Whichever thread
 * holds the lock does the shard's work: the program's when it posts or polls, or else the loop's.
 *
 * Each CQ and QP belongs to one shard for life, so threads with shards of their own run side by
 * side. Shard 0, the main shard, also guards all that is not on the data path: the CM, the host's
 * addresses, the UDP ports, and the creation and destruction of objects.
 */
#pragma once

#include "base/list.h"
#include "base/lock.h"
#include "base/spin.h"
#include "base/timer.h"

/* Work that is put off until the lock is about to be released, so that it is done in one batch. */
struct task {
	struct list node;
	void (*run)(struct task *task);
};

/* The state of runtime/polling.c. The sets are of enum traffic. */
struct polling {
	unsigned mode;	 /* what the program is trusted to poll for */
	unsigned recent; /* what it has polled for since the last tick */
	unsigned mask;	 /* what peers have been told not to ring the doorbell for */
	unsigned polls, spinners;
	bool is_loop_receiving;
	uint64_t one_sided_packets, one_sided_seen;
	struct spin loop_spin;
	struct timer tick;
};

struct shard {
	alignas(CACHE_LINE) struct lock lock;
	struct list tasks;
	struct timers timers;
	const struct shard_ops *ops; /* see runtime/polling.h */
	void *owner;		     /* for those */
	struct polling polling;

	/* A timerfd that wakes the loop for the timers. */
	struct watch *alarm; /* NULL until the shard is started */
	int alarm_fd;
	uint64_t alarm_ns, slack_ns;
	bool wants_loop;

	struct runtime *runtime;
	unsigned index;
	bool is_in_use; /* guarded by the main lock */
	alignas(CACHE_LINE) struct lock events_lock;
};

void shard_init(struct shard *shard, struct runtime *runtime, unsigned index);

/* Set the alarm for the first timer, plus the slack. The caller holds the lock. */
void shard_set_alarm(struct shard *shard);

/* Have the loop serve this shard again soon. The caller holds the lock. */
void shard_wake_loop(struct shard *shard);

static inline bool shard_is_locked(const struct shard *shard)
{
	return lock_is_held(&shard->lock);
}

/* Does nothing to a task that is in a list already. */
static inline void task_append(struct list *tasks, struct task *task)
{
	if (!list_is_linked(&task->node))
		list_append(tasks, &task->node);
}

static inline void task_cancel(struct task *task)
{
	list_remove(&task->node);
}

static inline void shard_defer(struct shard *shard, struct task *task)
{
	assert(shard_is_locked(shard));
	task_append(&shard->tasks, task);
}

/* Also runs those that they defer. */
static inline void shard_run_tasks(struct shard *shard)
{
	assert(shard_is_locked(shard));
	for (struct list *node; (node = list_pop(&shard->tasks));) {
		struct task *task = container_of(node, struct task, node);

		task->run(task);
	}
}

static inline void shard_lock(struct shard *shard)
{
	lock_take(&shard->lock);
}

/* First runs the deferred tasks, and brings the alarm forward if a new timer needs that. */
static inline void shard_unlock(struct shard *shard)
{
	shard_run_tasks(shard);
	if (shard->timers.first && shard->timers.first->due_ns + shard->slack_ns < shard->alarm_ns)
		shard_set_alarm(shard);
	lock_release(&shard->lock);
}

/* For the holder of the main lock, which may be this shard's. */
static inline void shard_lock_too(struct shard *shard)
{
	if (shard->index)
		shard_lock(shard);
	assert(shard_is_locked(shard));
}

static inline void shard_unlock_too(struct shard *shard)
{
	if (shard->index)
		shard_unlock(shard);
}
