/*
 * Who receives: a thread that polls a CQ, or else the loop.
 *
 * Polling takes a lease, during which peers wake the loop only for urgent records. The lease ends
 * after a millisecond or two without a poll, and at once when the program prepares to sleep.
 */
#pragma once

#include <stdbool.h>

/* Note a poll, and say whether progress_make() is worth the engine lock. Takes no lock. */
bool progress_poll(void);

/* The rest are called under the engine lock. */
void progress_make(void);

/* A CQ has been armed, or no longer is. While any is, the program may be asleep. */
void progress_expect_sleep(void);
void progress_expect_waking(void);

/* The loop's share. Returns true if there is more to do. */
bool progress_serve(void);
