#include "base/acks.h"

#include <errno.h>
#include <pthread.h>
#include <time.h>

#include "base/lock.h"
#include "base/log.h"

enum { PATIENCE_S = 2 };

/* The condition variable needs this one to be a pthread mutex. */
static struct lock lock = { .word = WORD_MUTEX,
			    .rank_bit = 1U << LOCK_ACKS,
			    .mutex = PTHREAD_MUTEX_INITIALIZER };
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

void acks_lock(void)
{
	lock_take(&lock);
}

void acks_unlock(void)
{
	pthread_cond_broadcast(&changed);
	lock_release(&lock);
}

void acks_wait(const char *call, const char *(*unacked)(const void *object), const void *object)
{
	struct timespec limit;
	const char *event;
	int cancel_state, err = 0;

	clock_gettime(CLOCK_REALTIME, &limit);
	limit.tv_sec += PATIENCE_S;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	acks_lock();
	while ((event = unacked(object)) && err != ETIMEDOUT)
		err = pthread_cond_timedwait(&changed, &lock.mutex, &limit);
	if (event)
		log_warn("%s has waited %d s for the program to acknowledge %s", call, PATIENCE_S,
			 event);
	while (unacked(object))
		pthread_cond_wait(&changed, &lock.mutex);
	lock_release(&lock);
	pthread_setcancelstate(cancel_state, NULL);
}

ON_FORK(FORK_ACKS)
{
	/* The condition variable remembers waiters that the child does not have. */
	if (phase == FORK_IN_CHILD)
		pthread_cond_init(&changed, NULL);
	lock_hold_over_fork(&lock, phase);
}
