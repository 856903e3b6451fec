/* The bridge of a listener. */
#pragma once

/*
 * Give up the listeners' RDMA ports and stop serving them, as bridges_fork() needs; and undo that,
 * in whichever process has them afterwards. The caller holds the bridges' lock.
 */
void listeners_suspend(void);
void listeners_resume(void);
