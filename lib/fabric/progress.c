#include "fabric/progress.h"

#include "fabric/link.h"

#define LEASE_NS NS_PER_MS

static atomic_bool has_polled;
static unsigned armed_cqs;

static void renew_lease(struct timer *timer);

/* Runs for as long as the lease does. */
static struct timer lease = { .fire = renew_lease };

/* What came in while the bells were off has woken nobody, so it is looked for here. */
static void end_lease(void)
{
	timer_stop(&engine_timers, &lease);
	links_set_bell(BELL_ALWAYS);
	if (links_serve())
		engine_wake_loop();
}

static bool take_lease(void)
{
	if (armed_cqs || !atomic_exchange_explicit(&has_polled, false, memory_order_relaxed))
		return false;
	timer_start(&engine_timers, &lease, LEASE_NS);
	return true;
}

static void renew_lease(struct timer *timer)
{
	if (!take_lease())
		end_lease();
}

bool progress_poll(void)
{
	if (!atomic_load_explicit(&has_polled, memory_order_relaxed))
		atomic_store_explicit(&has_polled, true, memory_order_relaxed);
	return links_may_have_work();
}

void progress_make(void)
{
	links_serve();
	engine_run_tasks();
}

void progress_expect_sleep(void)
{
	armed_cqs++;
	if (timer_is_running(&lease))
		end_lease();
}

void progress_expect_waking(void)
{
	armed_cqs--;
}

bool progress_serve(void)
{
	links_set_bell(timer_is_running(&lease) || take_lease() ? BELL_IF_URGENT : BELL_ALWAYS);
	return links_serve();
}
