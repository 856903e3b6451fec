#include "strict/report.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/log.h"
#include "base/setting.h"
#include "base/tally.h"
#include "strict/finding.h"
#include "strict/suppressions.h"

enum { MAX_PLACES = 100 };

struct lock strict_lock = LOCK_INIT(LOCK_STRICT);

/* The hashes of the places that have been reported. */
struct places {
	unsigned count;
	uint64_t hashes[MAX_PLACES];
};

static struct {
	atomic_bool has_bug;
	bool halts;
	struct places bugs, others;
	struct finding latest; /* too large for the stack of the program's thread */
} findings;

/* Deciding what to report */

static bool places_have(const struct places *places, uint64_t hash)
{
	for (unsigned i = 0; i < places->count; i++)
		if (places->hashes[i] == hash)
			return true;
	return false;
}

static bool is_suppressed(enum strict_check check, const struct witness *witnesses)
{
	for (const struct witness *witness = witnesses; witness->heading; witness++)
		if (suppressions_cover(check, witness->trace))
			return true;
	return false;
}

/* Bugs have a limit of their own, so that no number of other findings can hide one. */
static bool is_to_be_reported(enum strict_check check, const struct witness *witnesses)
{
	struct places *reported = finding_is_bug(check) ? &findings.bugs : &findings.others;
	uint64_t hash = backtrace_hash(witnesses->trace) + check;

	if (check == STRICT_LEAK || check == STRICT_UNACKED_EVENT)
		return !is_suppressed(check, witnesses);
	if (reported->count == MAX_PLACES || places_have(reported, hash) ||
	    is_suppressed(check, witnesses))
		return false;
	reported->hashes[reported->count++] = hash;
	return true;
}

/* Reporting it */

#define COPY_TEXT(array, text) snprintf(array, sizeof(array), "%s", (text) ?: "")

static void keep_frame(const struct frame *frame, const char *heading)
{
	struct finding_frame *kept = &findings.latest.frames[findings.latest.frame_count++];

	*kept = (struct finding_frame){ .line = frame->place.line, .offset = frame->offset };
	COPY_TEXT(kept->heading, heading);
	COPY_TEXT(kept->function, frame->place.function);
	COPY_TEXT(kept->file, frame->place.file);
	COPY_TEXT(kept->module, frame->module);
}

struct listing {
	const char *heading;
	int count;
};

static bool report_frame(const struct frame *frame, void *argument)
{
	const char *function = frame->place.function ?: "?";
	struct listing *listing = argument;

	if (findings.latest.frame_count < MAX_FINDING_FRAMES)
		keep_frame(frame, listing->count ? NULL : listing->heading);
	if (!listing->count)
		log_line("  %s:", listing->heading);
	if (frame->place.file)
		log_line("    #%d %s %s:%d", listing->count++, function, frame->place.file,
			 frame->place.line);
	else
		log_line("    #%d %s (%s+%#jx)", listing->count++, function, frame->module,
			 (uintmax_t)frame->offset);
	return false;
}

__attribute__((used)) void urcm_on_report(const char *check, const char *message)
{
	__asm__ volatile("" : : "r"(check), "r"(message));
}

/* Calling through this pointer keeps the compiler from inlining or renaming that function. */
static void (*volatile on_bug)(const char *check, const char *message) = urcm_on_report;

static void end_bug_report(const struct finding *bug)
{
	on_bug(strict_check_name(bug->check), bug->message);
	if (findings.halts) {
		tally_add(TALLY_HALTS, 1);
		_exit(STRICT_EXIT_STATUS);
	}
}

__attribute__((format(printf, 3, 0))) static void report(enum strict_check check,
							 const struct witness *witnesses,
							 const char *format, va_list arguments)
{
	struct finding *finding = &findings.latest;
	bool is_bug = finding_is_bug(check);

	findings.has_bug |= is_bug;
	tally_add(TALLY_BUGS, is_bug);
	finding->check = check;
	finding->pid = getpid();
	finding->frame_count = 0;
	COPY_TEXT(finding->program, program_invocation_short_name);
	vsnprintf(finding->message, sizeof(finding->message), format, arguments);
	log_line("%s: %s: %s", is_bug ? "ERROR" : finding_kind(check), strict_check_name(check),
		 finding->message);
	for (const struct witness *witness = witnesses; witness->heading; witness++)
		backtrace_search(witness->trace, true, report_frame,
				 &(struct listing){ witness->heading });
	tally_append(finding, finding_size(finding->frame_count));
	if (is_bug)
		end_bug_report(finding);
}

void strict_report(enum strict_check check, const struct witness *witnesses, const char *format,
		   ...)
{
	bool needs_lock = !lock_is_held(&strict_lock);
	int saved_errno = errno;
	va_list arguments;

	va_start(arguments, format);
	if (needs_lock)
		lock_take(&strict_lock);
	if (is_to_be_reported(check, witnesses))
		report(check, witnesses, format, arguments);
	if (needs_lock)
		lock_release(&strict_lock);
	va_end(arguments);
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
		findings.bugs.count = findings.others.count = 0;
	}
	lock_hold_over_fork(&strict_lock, phase);
}

void strict_start(void)
{
	const char *text = secure_getenv("URCM_STRICT");
	uint32_t halts = false;
	unsigned checks = 0;
	const char *bad = text ? strict_parse(text, &checks) : NULL;

	/* A typing mistake must not turn the other checks off. */
	if (bad)
		log_line("ignoring URCM_STRICT from '%s' on: expected on, off or no-CHECK", bad);
	if (!checks)
		return;
	suppressions_start();
	setting_read(SETTING_HALT_ON_ERROR, &halts);
	findings.halts = halts;
	on_exit(fail_on_exit, NULL);
	strict_checks = checks;
}
