/* For tests with threads. */
#pragma once

#include <check.h>
#include <pthread.h>
#include <semaphore.h>

/* Check's assertions take a lock, which would hide races from ThreadSanitizer. */
#define MUST(condition) ((condition) ? (void)0 : ck_abort_msg("%s: %m", #condition))

struct launch {
	void *(*body)(void *unused);
	sem_t is_running;
};

static inline void *run_launched(void *argument)
{
	struct launch *launch = argument;
	void *(*body)(void *unused) = launch->body;

	sem_post(&launch->is_running);
	return body(NULL);
}

/*
 * Returns once the threads are running. One that is still starting may hold a lock of
 * AddressSanitizer's allocator, which the child of a fork would wait for in vain.
 */
static inline void start(pthread_t *threads, int count, void *(*body)(void *unused))
{
	struct launch launch = { body };

	sem_init(&launch.is_running, 0, 0);
	while (count--) {
		MUST(!pthread_create(&threads[count], NULL, run_launched, &launch));
		MUST(!sem_wait(&launch.is_running));
	}
	sem_destroy(&launch.is_running);
}

static inline void finish(pthread_t *threads, int count)
{
	while (count--)
		MUST(!pthread_join(threads[count], NULL));
}
