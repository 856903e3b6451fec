/* What urcm run makes of a supervised run: its summary, its exit status and its --report. */
#pragma once

#include "supervise.h"

/* The first is for a program that has succeeded without the traffic that was required. */
enum { EXIT_NO_TRAFFIC = 67, EXIT_TIMED_OUT = 124 };

/*
 * Print what the options ask for, and the bugs. Returns the exit status, as a shell would give it.
 */
int verdict_announce(const struct outcome *outcome);

/* Print a line for each bug among the outcome's findings. */
void verdict_list_bugs(const struct outcome *outcome);

/* Create the file of --report, if there is one, so that a bad path fails before the run. */
void verdict_open_report(void);

/* Write the report, with the members of @more, and end the process with @status or its signal. */
_Noreturn void verdict_exit(const struct outcome *outcome, int status, json_t *more);
