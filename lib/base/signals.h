/* Signals, for a call that spins before it blocks and has to end as the blocking alone would. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* Whether an instruction can raise @signal, as a bad address raises SIGSEGV. */
bool signal_is_fault(int signal);

/*
 * Block every signal in this thread, but for those that a fault raises. Blocking one of those would
 * make the kernel kill the process, unseen by the program's handler or its sanitizer.
 */
void signals_hold(sigset_t *old);

/*
 * Whether one is waiting whose handler would make a kernel call fail with EINTR. @restarts is
 * whether that call honours SA_RESTART, as read() does and poll() does not.
 */
bool signals_would_interrupt(const sigset_t *old, bool restarts);

/* Whether a blocked one is waiting that @mask would let through. */
bool signals_are_pending(const sigset_t *mask);

void signals_release(const sigset_t *old);

/*
 * Writing to a full file or a closed pipe raises a signal that would kill the program. Between
 * these two calls such a write only fails. Pass the second what the write returned, or -errno.
 */
void signals_hold_for_write(sigset_t *old);
int signals_release_after_write(const sigset_t *old, int result);
