#include "base/thread.h"

#include <pthread.h>

#include "base/signals.h"

int thread_start(void *(*run)(void *argument), void *argument)
{
	sigset_t old;
	pthread_t thread;
	int err;

	signals_hold(&old);
	err = pthread_create(&thread, NULL, run, argument);
	signals_release(&old);
	return err ? -err : -pthread_detach(thread);
}
