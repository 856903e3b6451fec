/* The options of urcm run, once run_argp has read and checked them. */
#pragma once

#include "base/setting.h"

extern struct run_options {
	char **program;

	/* For the library. Each is NULL if it is not given. */
	const char *strict, *chaos, *capture, *adapter, *time_scale, *suppressions, *log_file;
	char *limits, *nics, *faults, *pkeys; /* lists, which each use of their option extends */
	bool wants_sockets, wants_explanations;

	/* For the supervisor. */
	bool prints_summary, requires_traffic, halts, sweeps;
	const char *report;
	uint64_t timeout_ns; /* or 0 */
	unsigned repeats;    /* or 0 */
	enum seed_choice seed_choice;
	uint32_t seed;
} given;

/*
 * The command line, quoted for a shell, with the words of @added in place of --chaos, --repeat and
 * --sweep. That list ends with NULL. The caller frees the result.
 */
char *run_options_command(char *const *added);
