/* Work that is put off, such as sending one ACK for a whole batch of packets. */
#pragma once

#include "base/list.h"

struct task {
	struct list node;
	void (*run)(struct task *task);
};

/* Does nothing to a task that is in a list already. */
static inline void task_append(struct list *tasks, struct task *task)
{
	if (!list_is_linked(&task->node))
		list_append(tasks, &task->node);
}

/* Remove and return the first, or NULL. */
static inline struct task *task_pop(struct list *tasks)
{
	struct list *node = list_pop(tasks);

	return node ? container_of(node, struct task, node) : NULL;
}

static inline void task_cancel(struct task *task)
{
	list_remove(&task->node);
}
