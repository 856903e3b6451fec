/* The one set of fork handlers, which runs each module's in a fixed order. */
#pragma once

#include <stdbool.h>

/*
 * Before a fork the steps run from the first to the last, which is also the order of their locks.
 * After it they run from the last to the first, so each may use the modules that come later.
 */
enum fork_step {
	FORK_BRIDGES, /* in librspreload, whose handlers run before librdmacm's */
	FORK_RSOCKET_SERVICE,
	FORK_RSOCKETS,
	FORK_SHARDS,
	FORK_LOOP,
	FORK_ACKS,
	FORK_STRICT,
	FORK_PINS,
	FORK_THREADS,
	FORK_RANDOM,
	FORK_STEP_COUNT
};

enum fork_phase { FORK_PREPARE, FORK_IN_PARENT, FORK_IN_CHILD };

extern void (*fork_handlers[FORK_STEP_COUNT])(enum fork_phase phase);

/*
 * Whether this process was made without the handlers, as by vfork() or _Fork(). All of its state is
 * then its parent's, so its exit must send nothing.
 */
bool fork_was_unseen(void);

/* Begins the definition of a step's handler, whose parameter is named phase. */
#define ON_FORK(step)                                                                              \
	static void on_fork(enum fork_phase phase);                                                \
	__attribute__((constructor)) static void add_fork_handler(void)                            \
	{                                                                                          \
		fork_handlers[step] = on_fork;                                                     \
	}                                                                                          \
	static void on_fork(enum fork_phase phase)
