/*
 * Calls from a signal handler that has interrupted one of our own calls.
 *
 * Many programs clean up from a handler. If its thread holds one of our locks, our state is half
 * changed, and waiting for the lock would be a deadlock. So a call that ends or destroys something
 * returns success at once, and runs when the interrupted call lets go of its last lock. Usually the
 * handler exits before that. Most other calls fail with EDEADLK.
 */
#pragma once

#include "base/lock.h"

/* For the start of an exported call, where only an interrupted call can be holding a lock. */
static inline bool call_is_reentrant(void)
{
	return lock_state.held;
}

typedef void postponed_call(void *object);

/* Always true. Safe in a signal handler. */
bool postpone(postponed_call *call, void *object);

/* True if @call(@object), whatever it returns, has been postponed and must not go on now. */
#define POSTPONED(call, object)                                                                    \
	(call_is_reentrant() && postpone((postponed_call *)(void (*)(void))(call), object))
