/*
 * Lanes let threads move data side by side. Each has a lock, deferred tasks and timers of its own,
 * and the engine lock is all of their locks together. So what belongs to no lane stands still while
 * any lane is held, and the holder may read it.
 *
 * A process starts with lane 0 alone, whose lock then is the engine lock.
 */
#pragma once

#include "base/list.h"
#include "base/lock.h"
#include "base/timer.h"

enum { LANE_COUNT = 8, LANE_ANY = LANE_COUNT };

struct task {
	struct list node;
	void (*run)(struct task *task);
};

struct lane {
	struct lock lock;
	struct list tasks;
	struct timers timers;
};

/* The lane of an object. It changes only under the engine lock, but may be read without. */
typedef _Atomic uint8_t lane_number;

extern struct lane lanes[LANE_COUNT];
extern _Atomic unsigned lane_count;

/* For the holder of any lane: whether it holds them all. */
extern bool lanes_are_joined;

/* For the holder of lane 0: take the others. False, with none held, if one takes @patience_ns. */
bool lanes_join(uint64_t patience_ns);
/* Release the others, of which there are some. */
void lanes_part(void);

/* Under the engine lock. Threads get lanes in turn as they first ask, and then share them. */
unsigned lane_of_thread(void);

static inline void task_append(struct list *tasks, struct task *task)
{
	if (!list_is_linked(&task->node))
		list_append(tasks, &task->node);
}

static inline void task_cancel(struct task *task)
{
	list_remove(&task->node);
}

/* Until there are none, so also those that they append. */
static inline void tasks_run(struct list *tasks)
{
	for (struct list *node; (node = list_pop(tasks));) {
		struct task *task = container_of(node, struct task, node);

		task->run(task);
	}
}
