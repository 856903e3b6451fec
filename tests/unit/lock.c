/* base/lock.h, as a futex and as the pthread mutex that it is under a race checker. */
#include "base/lock.h"

#include <errno.h>
#include <sched.h>

#include "base/clock.h"
#include "harness.h"

enum { THREADS = 4, TURNS = 20000, TURNS_PER_YIELD = 1000 };

static const enum lock_word kinds[] = { WORD_UNUSED, WORD_MUTEX };
static struct lock lock = LOCK_INIT(LOCK_TAP);
static unsigned count;

/* The yields make the other threads go to sleep on the lock. */
static void *count_under_lock(void *unused)
{
	errno = 0;
	for (int i = 0; i < TURNS; i++) {
		unsigned old;

		lock_take(&lock);
		old = count;
		if (i % TURNS_PER_YIELD == 0)
			sched_yield();
		count = old + 1;
		lock_release(&lock);
	}
	return (void *)(intptr_t)errno;
}

LOOP_TEST(a_lock_admits_one_thread_at_a_time_and_leaves_errno_alone, COUNT(kinds))
{
	pthread_t threads[THREADS];
	void *error;

	lock.word = kinds[_i];
	for (int i = 0; i < THREADS; i++)
		ck_assert(!pthread_create(&threads[i], NULL, count_under_lock, NULL));
	for (int i = 0; i < THREADS; i++)
		ck_assert(!pthread_join(threads[i], &error) && !error);
	ck_assert_uint_eq(count, (unsigned)THREADS * TURNS);
}

static void *find_out_if_stuck(void *unused)
{
	return lock_is_stuck(&lock, clock_now_ns() + NS_PER_MS) ? &lock : NULL;
}

static bool is_stuck_for_others(void)
{
	pthread_t thread;
	void *result = NULL;

	ck_assert(!pthread_create(&thread, NULL, find_out_if_stuck, NULL) &&
		  !pthread_join(thread, &result));
	return result;
}

LOOP_TEST(a_lock_is_stuck_only_while_it_is_held, COUNT(kinds))
{
	lock.word = kinds[_i];
	ck_assert(!is_stuck_for_others());
	ck_assert(lock_try(&lock));
	ck_assert(is_stuck_for_others());
	lock_release(&lock);
	ck_assert(!is_stuck_for_others());
}
