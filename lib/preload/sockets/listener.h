/* The bridge of a listener. */
#pragma once

/*
 * Move this process's listeners to a new process, which ends when they and their connections have
 * been closed. It is for listeners that outlive this process. The caller holds the bridges' lock.
 */
void listeners_move_to_new_process(void);
