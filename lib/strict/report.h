/* Reporting what --strict has found, and failing the run for it. */
#pragma once

#include "base/lock.h"
#include "strict/backtrace.h"
#include "strict/checks.h"

/* What a process that has had a bug reported exits with, in place of 0. ThreadSanitizer's too. */
enum { STRICT_EXIT_STATUS = 66 };

/* Read URCM_STRICT. Call this once, without a lock. */
void strict_start(void);

/* Guards all of the checks' process-wide state. */
extern struct lock strict_lock;

/* A call that a report points to, such as the one that registered the memory. */
struct witness {
	const char *heading;
	const struct backtrace *trace;
};

/*
 * Print a finding with its witnesses, unless it has been printed before or a suppression covers one
 * of them. The list ends with a NULL heading, and its first entry tells findings apart. After a
 * bug, this does not return if URCM_HALT_ON_ERROR is on. The caller may hold strict_lock.
 */
COLD void strict_report(enum strict_check check, const struct witness *witnesses,
			const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Called after each bug's report, as a place for a breakpoint. urcm(1) documents it. */
void urcm_on_report(const char *check, const char *message);

#define WITNESSES(...) ((const struct witness[]){ __VA_ARGS__, { 0 } })
