/* Staying behind as the program's parent, to watch its whole process tree until it ends. */
#pragma once

#include <jansson.h>

#include "base/tally.h"

struct supervision {
	int (*become_program)(void); /* returns an exit status if the program cannot be run */
	char **variables;	     /* NAME=VALUE, to add to its environment; may be NULL */
	uint64_t timeout_ns;	     /* or 0 */
	bool halts;		     /* at the first bug that a process halts for */
	bool ends_leftovers;	     /* the processes that outlive the program */
	bool counts_traffic;
	bool is_hidden; /* no input, output or core dump, and nothing for an enclosing urcm run */
};

enum ending { ENDED_BY_ITSELF, ENDED_BY_TIMEOUT, ENDED_BY_BUG };

struct outcome {
	enum ending ending;
	int wait_status;  /* if it ended by itself */
	int interruption; /* a signal by which the user has asked us to end, or 0 */
	uint64_t duration_ns;
	uint64_t counts[TALLY_COUNT], most_calls[CALL_COUNT];
	json_t *findings;
	json_t *waits; /* after a timeout, the sentences of stuck_explain() */
};

/* Run the program once, and pass signals on to it. The caller frees the outcome. */
struct outcome supervise(const struct supervision *supervision);

void outcome_free(struct outcome *outcome);
