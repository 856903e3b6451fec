/*
 * Threads of our own, in somebody else's process. They block every signal that could be meant for
 * the program's threads, and do not keep the process alive once all of those have ended.
 * They are recognised by their name, so they must not rename themselves.
 */
#pragma once

#include <pthread.h>

/* Returns 0 or -errno. The thread is running when this returns. */
int thread_start_joinable(pthread_t *thread, void *(*run)(void *argument), void *argument);

/* How many live threads the program has, according to /proc. */
unsigned threads_of_program(void);
