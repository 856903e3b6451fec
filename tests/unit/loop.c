/* The loop thread, on the real clock. */
#include "runtime/loop.h"

#include <semaphore.h>
#include <unistd.h>

#include "harness.h"

static sem_t fired, served;

static bool note_serving(void)
{
	sem_post(&served);
	return false;
}

static void note_firing(struct timer *timer)
{
	sem_post(&fired);
}

/* The loop snoozes through the first, and waits for the end of the second. */
static const unsigned holds_ms[] = { 25, 80 };

LOOP_TEST(a_timer_fires_though_a_poller_held_the_lock_when_it_was_due, COUNT(holds_ms))
{
	static struct timer timer = { .fire = note_firing };

	ck_assert(!sem_init(&fired, 0, 0) && !sem_init(&served, 0, 0));
	ck_assert_int_eq(LOCKED(loop_start(note_serving)), 0);
	ck_assert_int_eq(sem_wait(&served), 0);

	engine_lock();
	engine_allow_grace(NS_PER_US);
	timer_start(&engine_timers, &timer, 20 * NS_PER_MS);
	engine_unlock();

	engine_lock();
	usleep(holds_ms[_i] * 1000);
	engine_unlock();
	ck_assert_int_eq(sem_wait(&fired), 0);
}
