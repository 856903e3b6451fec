/* For tests with threads. */
#pragma once

#include <check.h>
#include <pthread.h>

/* Check's assertions take a lock, which would hide races from ThreadSanitizer. */
#define MUST(condition) ((condition) ? (void)0 : ck_abort_msg("%s: %m", #condition))

static inline void start(pthread_t *threads, int count, void *(*body)(void *unused))
{
	while (count--)
		MUST(!pthread_create(&threads[count], NULL, body, NULL));
}

static inline void finish(pthread_t *threads, int count)
{
	while (count--)
		MUST(!pthread_join(threads[count], NULL));
}
