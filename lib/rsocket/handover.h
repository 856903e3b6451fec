/* Leaving all rsockets to the child of a fork: RSOCKET_PAUSE, RSOCKET_FORK and RSOCKET_RESUME. */
#pragma once

#include <stdbool.h>

/* These return as rfcntl() does, but with -errno. The caller holds no lock. */
int handover_pause(void);
int handover_fork(void);
int handover_resume(void);

/* Whether this thread is inside handover_fork(), whose child is to forget nothing. */
bool handover_is_forking(void);
