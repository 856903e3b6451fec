/*
 * The places in a program at which a check of --strict reports nothing, or --chaos does not use one
 * of its freedoms. They come from known_bugs.h, and from the file that URCM_SUPPRESSIONS names.
 */
#pragma once

#include "strict/backtrace.h"
#include "strict/checks.h"

#define SUPPRESSIONS_VARIABLE "URCM_SUPPRESSIONS"

/*
 * Read the user's file, and call backtrace_prepare(). Call this without a lock, as often as needed.
 */
void suppressions_start(void);

/*
 * Whether a suppression for @check matches a frame of @trace, or the program's own name. Any thread
 * may call this under any lock. The first call for a place can take milliseconds.
 */
bool suppressions_cover(enum strict_check check, const struct backtrace *trace);

/* Add a file's suppressions. Returns false if it has had to @complain of the file or of a line. */
bool suppressions_read(const char *path, void (*complain)(const char *format, ...)
						 __attribute__((format(printf, 1, 2))));
