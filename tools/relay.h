/* Standing in for a child process: waiting for it, and passing our signals on to it. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Call the first before forking, and the second in the child. */
void relay_block_signals(void);
void relay_restore_signals(void);

/*
 * Wait for one signal, or for a change in any child, and pass the signal on to @child. Returns the
 * signal if the user asks us to end by it, and otherwise 0.
 */
int relay_next_signal(pid_t child, uint64_t longest_ns);

/* Pass signals on until @child ends. Returns its wait status. */
int relay_until_end(pid_t child);
