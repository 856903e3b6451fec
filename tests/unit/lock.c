/* base/lock.h, as a futex and as the pthread mutex that it is under a race checker. */
#include "base/lock.h"

#include <errno.h>
#include <sched.h>

#include "base/clock.h"
#include "base/fence.h"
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

static atomic_bool is_finished;

static void count_once(void)
{
	*(volatile unsigned *)&count += 1;
}

static void *count_as_favourite(void *turns)
{
	for (; !is_finished; ++*(unsigned *)turns) {
		lock_take(&lock);
		count_once();
		lock_bias(&lock);
		lock_release(&lock);
	}
	return NULL;
}

/* Each of this thread's turns revokes a bias that the other thread is using. */
TEST(a_biased_lock_admits_one_thread_at_a_time)
{
	enum { REVOCATIONS = 300 };
	unsigned turns = 0;
	pthread_t favourite;

	lock.word = WORD_FREE;
	fence_prepare();
	fence_is_quick = true;
	ck_assert(!pthread_create(&favourite, NULL, count_as_favourite, &turns));
	for (int i = 0; i < REVOCATIONS; i++) {
		while (lock_word(&lock) != WORD_BIASED)
			sched_yield();
		lock_take(&lock);
		count_once();
		lock_bias(&lock);
		ck_assert_uint_eq(lock_word(&lock), WORD_TAKEN);
		lock_release(&lock);
	}
	is_finished = true;
	ck_assert(!pthread_join(favourite, NULL));
	ck_assert_uint_eq(count, turns + REVOCATIONS);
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

TEST(a_biased_lock_is_stuck_only_while_its_favourite_is_inside)
{
	lock.word = WORD_FREE;
	fence_is_quick = true;
	for (int is_inside = 0; is_inside < 2; is_inside++) {
		lock_take(&lock);
		lock_bias(&lock);
		lock_release(&lock);
		if (is_inside)
			lock_take(&lock);
		ck_assert_uint_eq(lock_word(&lock), WORD_BIASED);
		ck_assert(is_stuck_for_others() == is_inside);
	}
	lock_release(&lock);
	ck_assert(!is_stuck_for_others());
}

TEST(a_forked_child_does_not_wait_for_a_thread_that_was_revoking_the_bias)
{
	lock.word = WORD_FREE;
	fence_is_quick = true;
	lock_hold_over_fork(&lock, FORK_PREPARE);
	lock_bias(&lock);
	ck_assert(lock_replace_word(&lock, WORD_BIASED, WORD_REVOKING));
	lock_hold_over_fork(&lock, FORK_IN_CHILD);
	ck_assert(!is_stuck_for_others());
}
