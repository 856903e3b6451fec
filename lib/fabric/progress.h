/*
 * Who receives: a thread that polls a CQ or waits for an event, or else the loop.
 *
 * Polling or waiting takes a lease, during which peers do not wake the loop for what the program
 * will come for itself. It ends after a millisecond or two of neither, and at once when the program
 * prepares to sleep. Whoever receives may also spin for a moment, for as long as that pays.
 */
#pragma once

#include "shm/shared.h"

/* Note a CQ's poll number @count, and say whether progress_make() is worth the lock of its lane. */
bool progress_poll(unsigned lane, unsigned count);

/* A poller has nothing to do. It serves the lanes in which nobody has polled since it last had. */
void progress_help(unsigned lane);

/* These two are called in @lane, and may widen that. */
void progress_make(unsigned lane);
/* A poll is returning its CQ's last entries. Stay, if the peer tends to answer with a WRITE. */
void progress_linger(unsigned lane);

/* The rest are called under the engine lock. Those that spin release it meanwhile. */

/* Spin until @is_done, or return false. Another thread that makes it so sets @hint. */
bool progress_wait(bool (*is_done)(const void *argument), const void *argument,
		   const _Atomic bool *hint, bool is_for_cm);

/* From the one call to the other the program may be asleep, and needs the loop for that @kind. */
void progress_expect_sleep(enum bell kind);
void progress_expect_waking(enum bell kind);

/* The loop's share. Returns true if there is more to do. */
bool progress_serve(void);

/* The fabric, in any lane, says what comes and goes. Packets to forward count as one-sided. */
void progress_note_arrival(enum bell kind, bool is_from_wire);
void progress_note_one_sided_request(void);
