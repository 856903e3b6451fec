#include "memory/pin.h"

#include "base/checkers.h"
#include "base/fence.h"
#include "base/fork.h"
#include "memory/extent.h"
#include "memory/machine.h"

struct lock pins_lock = LOCK_INIT(LOCK_PINS);
struct pin_hazard pin_hazards[PIN_HAZARD_COUNT];

static atomic_uint pin_count;
static unsigned on_demand_count;

/*
 * fork() cannot wait for pins_lock as it does for our other locks. It goes on to take malloc's, and
 * a thread within free() takes the two in the other order.
 */
ON_FORK(FORK_PINS)
{
	if (phase != FORK_IN_CHILD || lock_is_held(&pins_lock))
		return;
	pins_lock = (struct lock)LOCK_INIT(LOCK_PINS);
	extents_abandon_if_torn();
}

int pin_add(struct pin *pin, struct range bytes)
{
	int err = 0;

	list_init(&pin->extents);
	pin->is_observed = pin->checks || checkers_are_present();
	pin->needs_lock = pin->is_observed || pin->is_on_demand || pin->is_null;
	lock_take(&pins_lock);
	if (pin->is_on_demand)
		on_demand_count++;
	else if (bytes.start < bytes.end && !pin->is_null)
		err = extents_add(pin, bytes);
	pin_count += !err;
	lock_release(&pins_lock);
	return err;
}

void pin_remove(struct pin *pin)
{
	lock_take(&pins_lock);
	if (pin->checks)
		pin->checks->will_go(pin);
	extents_remove(pin);
	on_demand_count -= pin->is_on_demand;
	pin_count--;
	lock_release(&pins_lock);
}

bool pins_can_be_frozen(void)
{
	return pin_count && !lock_is_held(&pins_lock) && !load_relaxed(&own_pin_hazard()->pin);
}

bool pins_are_on_demand(void)
{
	assert(lock_is_held(&pins_lock));
	return on_demand_count;
}

void pin_require_lock(struct pin *pin)
{
	assert(lock_is_held(&pins_lock));
	if (pin->needs_lock)
		return;
	pin->needs_lock = true;
	fence_threads();
	for (size_t i = 0; i < ARRAY_SIZE(pin_hazards); i++)
		while (pin_hazards[i].pin == pin)
			kernel(sched_yield, 0);
}
