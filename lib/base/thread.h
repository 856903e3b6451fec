/* Threads of our own, in somebody else's process. */
#pragma once

/* Detached, and with all signals blocked: those have to interrupt the program's own threads. */
int thread_start(void *(*run)(void *argument), void *argument);
