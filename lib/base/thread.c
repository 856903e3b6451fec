#include "base/thread.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "base/signals.h"

struct start {
	void *(*run)(void *argument);
	void *argument;
	atomic_bool is_running;
};

static void *begin(void *argument)
{
	struct start *start = argument;
	void *(*run)(void *argument) = start->run;

	argument = start->argument;
	start->is_running = true;
	return run(argument);
}

/* A sanitizer holds locks while a thread starts, and a fork then would leave them held for ever. */
int thread_start(void *(*run)(void *argument), void *argument)
{
	struct start start = { run, argument };
	sigset_t old;
	pthread_t thread;
	int err;

	signals_hold(&old);
	err = pthread_create(&thread, NULL, begin, &start);
	signals_release(&old);
	while (!err && !start.is_running)
		sched_yield();
	return err ? -err : -pthread_detach(thread);
}
