#include "strict/report.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/fork.h"
#include "base/log.h"
#include "base/tally.h"
#include "strict/suppressions.h"

enum { MAX_PRINTED = 100 };

struct lock strict_lock = LOCK_INIT(LOCK_STRICT);

static struct {
	atomic_bool has_bug;
	unsigned printed_count;
	uint64_t printed[MAX_PRINTED];
} findings;

static bool is_new(uint64_t hash)
{
	for (unsigned i = 0; i < findings.printed_count; i++)
		if (findings.printed[i] == hash)
			return false;
	if (findings.printed_count == MAX_PRINTED)
		return false;
	findings.printed[findings.printed_count++] = hash;
	return true;
}

void strict_report(enum strict_check check, const struct witness *witnesses, const char *format,
		   ...)
{
	bool is_bug = check < STRICT_LEAK;
	int cancel_state, saved_errno = errno;
	va_list arguments;
	char text[400];

	assert(lock_is_held(&strict_lock));
	if (is_bug && !is_new(backtrace_hash(witnesses->trace) + check))
		return;
	findings.has_bug |= is_bug;
	tally_add(TALLY_BUGS, is_bug);
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	log_line("%s: %s: %s", is_bug ? "ERROR" : "warning", strict_check_name(check), text);
	/* Looking up symbols reads files. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	for (const struct witness *witness = witnesses; witness->heading; witness++)
		backtrace_print(witness->trace, witness->heading);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
}

/* glibc lets a handler call exit() again. The remaining handlers run, and the new status counts. */
static void fail_on_exit(int status, void *unused)
{
	if (status == 0 && findings.has_bug)
		exit(STRICT_EXIT_STATUS);
}

ON_FORK(FORK_STRICT)
{
	if (phase == FORK_IN_CHILD) {
		findings.has_bug = false;
		findings.printed_count = 0;
	}
	lock_hold_over_fork(&strict_lock, phase);
}

void strict_start(void)
{
	const char *text = secure_getenv("URCM_STRICT");
	unsigned checks = 0;
	const char *bad = text ? strict_parse(text, &checks) : NULL;

	/* A typing mistake must not turn the other checks off. */
	if (bad)
		log_line("ignoring URCM_STRICT from '%s' on: expected on, off or no-CHECK", bad);
	if (!checks)
		return;
	suppressions_start();
	on_exit(fail_on_exit, NULL);
	strict_checks = checks;
}
