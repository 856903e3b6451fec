/*
 * What the layers ask of the process as a whole. lib/process defines these, because they reach into
 * every layer.
 */
#pragma once

/* Make the process's state ready, the first time. This opens nothing, and needs no lock. */
void process_prepare(void);

/* The rest need the control lock. */

/* Start the loop and claim a slot, unless that has been done. */
int process_start(void);

/*
 * The same, at the start of a call that opens a device or a channel. It first starts afresh if the
 * program has closed our descriptors, or has moved to another network namespace while idle.
 */
int process_enter(void);

/* For an object within a device or a channel. It skips those checks unless the process is idle. */
int process_enter_again(void);

/* Returns -EXDEV, with a warning, if this thread is not in the namespace that we started in. */
int process_check_namespace(void);
