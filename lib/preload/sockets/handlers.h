/*
 * Keeping the program's signal handlers from running in the calling thread for a while.
 *
 * Blocking and unblocking signals costs more than sending a message does. So each handler is
 * installed behind a wrapper, which can defer its signal, and that takes no system call until a
 * signal comes.
 */
#pragma once

#include <signal.h>

/* Until handlers_resume(), no handler runs. A system call may still fail with EINTR. */
void handlers_defer(void);

/*
 * The same, by blocking the signals. If this follows handlers_defer(), those that have come become
 * pending. Returns the mask that the program had set.
 */
const sigset_t *handlers_block(void);

/* Run the handlers of the signals that came. They might not return. */
void handlers_resume(void);
