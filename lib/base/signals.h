/* Keeping signals away from our code, without changing what the program sees of them. */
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
 * Whether a signal is pending whose handler would make a kernel call fail with EINTR. @restarts is
 * whether that call honours SA_RESTART, as read() does and poll() does not.
 */
bool signals_would_interrupt(const sigset_t *old, bool restarts);

/* Whether a blocked signal is pending that @mask would let through. */
bool signals_are_pending(const sigset_t *mask);

void signals_release(const sigset_t *old);

/*
 * Writing to a full file or a closed pipe raises a signal that would kill the program. Between
 * these two calls such a write only fails. Pass the second what the write returned, or -errno.
 */
void signals_hold_for_write(sigset_t *old);
int signals_release_after_write(const sigset_t *old, int result);

/* End this process by a signal, as its child has ended, but without a second core dump. */
_Noreturn void signals_die_of(int number);

/*
 * For a process that stands in for its child: whether the child needs to be sent this signal too.
 * The terminal's signals go to the whole process group. But a hang-up goes only to the session's
 * leader, and an alarm only to the process that had set it, perhaps before it executed us.
 */
bool signals_is_for_child(const siginfo_t *info);
