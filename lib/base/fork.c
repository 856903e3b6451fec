#include "base/fork.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

void (*fork_handlers[FORK_STEP_COUNT])(enum fork_phase phase);

static pid_t known_pid;

bool fork_was_unseen(void)
{
	return getpid() != known_pid;
}

static void run_steps(enum fork_phase phase)
{
	for (int i = 0; i < FORK_STEP_COUNT; i++) {
		int step = phase == FORK_PREPARE ? i : FORK_STEP_COUNT - 1 - i;

		if (fork_handlers[step])
			fork_handlers[step](phase);
	}
}

static void prepare(void)
{
	run_steps(FORK_PREPARE);
}

static void resume_parent(void)
{
	run_steps(FORK_IN_PARENT);
}

static void resume_child(void)
{
	known_pid = getpid();
	run_steps(FORK_IN_CHILD);
}

/*
 * The latest handlers to be registered prepare first. Threads allocate while they hold our locks,
 * so an allocator such as jemalloc has to register before we do. It does that on its first use.
 */
__attribute__((constructor)) static void register_handlers(void)
{
	void *volatile block = malloc(1);

	free(block);
	known_pid = getpid();
	pthread_atfork(prepare, resume_parent, resume_child);
}
