/* Signals, for a call that spins before it blocks and has to end as the blocking alone would. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/*
 * Block every signal in this thread, but for those that a fault raises. Blocking one of those would
 * make the kernel kill the process, unseen by the program's handler or its sanitizer.
 */
void signals_hold(sigset_t *old);

/* Whether one is waiting whose handler would make a kernel call fail with EINTR. */
bool signals_would_interrupt(const sigset_t *old);

void signals_release(const sigset_t *old);
