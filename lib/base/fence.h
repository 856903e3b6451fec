/*
 * A fence for two threads of which one runs often and the other seldom. The first needs only
 * atomic_signal_fence(), which costs nothing, because the second calls fence_threads().
 */
#pragma once

#include <stdbool.h>

/*
 * Register for membarrier(2). This is instant only while the process has one thread, so call it
 * from a constructor. A forked child inherits its effect.
 */
void fence_prepare(void);

/* False without that call, or where a sandbox refuses it. fence_threads() then takes 100 us. */
extern bool fence_is_quick;

/* Have every thread of the process execute a full fence. This leaves errno alone. */
void fence_threads(void);
