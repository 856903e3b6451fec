#include "verdict.h"

#include <errno.h>
#include <error.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "base/signals.h"
#include "command.h"
#include "run_options.h"
#include "strict/report.h"
#include "tally_file.h"

static FILE *report;

/* On standard error */

static void print_summary(const uint64_t *counts)
{
	fprintf(stderr,
		"urcm: summary of all processes\n"
		"  connections        %" PRIu64 " (each end counts)\n"
		"  bytes sent         %" PRIu64 "\n"
		"  bytes received     %" PRIu64 "\n"
		"  error completions  %" PRIu64 " (and %" PRIu64 " flushed)\n",
		counts[TALLY_CONNECTIONS], counts[TALLY_SENT_BYTES], counts[TALLY_RECEIVED_BYTES],
		counts[TALLY_ERRORS], counts[TALLY_FLUSHES]);
}

static const char *text_of(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key)) ?: "";
}

/* The innermost line of the program's own source, which is never in the inline code of verbs.h. */
static char *place_of(const json_t *finding)
{
	json_t *first = json_array_get(json_object_get(finding, "backtraces"), 0), *frame;
	size_t i;

	json_array_foreach(json_object_get(first, "frames"), i, frame) {
		const char *file = text_of(frame, "file");

		if (*file && !strstr(file, "include/infiniband/") && !strstr(file, "include/rdma/"))
			return g_strdup_printf(", at %s:%lld", file,
					       json_integer_value(json_object_get(frame, "line")));
	}
	return g_strdup("");
}

static void print_bug(const json_t *finding)
{
	g_autofree char *place = place_of(finding);
	g_autofree char *line =
		g_strdup_printf("%s in process %lld (%s)%s: %s", text_of(finding, "check"),
				json_integer_value(json_object_get(finding, "pid")),
				text_of(finding, "program"), place, text_of(finding, "message"));

	for (char *letter = line; *letter; letter++)
		if (g_ascii_iscntrl(*letter))
			*letter = '?';
	fprintf(stderr, "  %s\n", line);
}

void verdict_list_bugs(const struct outcome *outcome)
{
	json_t *finding;
	size_t i;

	json_array_foreach(outcome->findings, i, finding)
		if (strcmp(text_of(finding, "kind"), "bug") == 0)
			print_bug(finding);
}

/* Returns 0 if the run has ended by itself, and the program has succeeded. */
static int own_status(const struct outcome *outcome)
{
	if (outcome->ending != ENDED_BY_ITSELF)
		return outcome->ending == ENDED_BY_BUG ? STRICT_EXIT_STATUS : EXIT_TIMED_OUT;
	return WIFSIGNALED(outcome->wait_status) ? 128 + WTERMSIG(outcome->wait_status)
						 : WEXITSTATUS(outcome->wait_status);
}

/* A read of poison gets no report, so a crash may be all that the user sees of it. */
static void hint_at_poison(const struct outcome *outcome)
{
	const char *text = getenv("URCM_STRICT");
	unsigned checks = 0;

	if (text && outcome->ending == ENDED_BY_ITSELF && WIFSIGNALED(outcome->wait_status) &&
	    WTERMSIG(outcome->wait_status) == SIGSEGV)
		strict_parse(text, &checks);
	if (checks & (1U << STRICT_SCRAMBLE | 1U << STRICT_POSTED_BUFFER))
		error(0, 0,
		      "the program has crashed; if --strict=no-scramble,no-posted-buffer avoids "
		      "that, it "
		      "reads a posted buffer, an acknowledged event or an undefined field of a "
		      "completion");
}

int verdict_announce(const struct outcome *outcome)
{
	const uint64_t *counts = outcome->counts;
	int status = 0;

	if (given.prints_summary)
		print_summary(counts);
	if (given.requires_traffic && !counts[TALLY_PACKETS] && !counts[TALLY_SENT_BYTES]) {
		error(0, 0, "--require-traffic: no process moved any RDMA traffic");
		status = EXIT_NO_TRAFFIC;
	}
	if (counts[TALLY_BUGS]) {
		error(0, 0, "--strict has reported %" PRIu64 " bug%s", counts[TALLY_BUGS],
		      counts[TALLY_BUGS] == 1 ? "" : "s");
		verdict_list_bugs(outcome);
		status = STRICT_EXIT_STATUS;
	}
	hint_at_poison(outcome);
	return own_status(outcome) ?: status;
}

/* As JSON */

void verdict_open_report(void)
{
	if (!given.report)
		return;
	/* If the file's name was forgotten, the option has taken the program's. */
	if (g_file_test(given.report, G_FILE_TEST_IS_REGULAR) &&
	    g_file_test(given.report, G_FILE_TEST_IS_EXECUTABLE))
		error(EXIT_USAGE, 0, "--report would overwrite the program %s", given.report);
	report = fopen(given.report, "we");
	if (!report)
		error(EXIT_FAILED, errno, "cannot write the report to %s", given.report);
}

static json_t *totals_json(const uint64_t *counts)
{
	/* clang-format off */
	return json_pack("{s:I s:I s:I s:I s:I s:I}",
		"bugs",              (json_int_t)counts[TALLY_BUGS],
		"connections",       (json_int_t)counts[TALLY_CONNECTIONS],
		"bytes_sent",        (json_int_t)counts[TALLY_SENT_BYTES],
		"bytes_received",    (json_int_t)counts[TALLY_RECEIVED_BYTES],
		"error_completions", (json_int_t)counts[TALLY_ERRORS],
		"flushes",           (json_int_t)counts[TALLY_FLUSHES]);
	/* clang-format on */
}

static bool write_report(const struct outcome *outcome, int status, json_t *more)
{
	json_t *command = json_array(), *all;
	bool has_failed;

	for (char **word = given.program; *word; word++)
		json_array_append_new(command, text_json(*word));
	/* clang-format off */
	all = json_pack("{s:o s:i s:o? s:b s:o s:O s:O}",
		"command",   command,
		"status",    status,
		"seed",      given.seed_choice == SEED_NONE ? NULL : json_integer(given.seed),
		"timed_out", outcome->ending == ENDED_BY_TIMEOUT,
		"totals",    totals_json(outcome->counts),
		"findings",  outcome->findings,
		"waits",     outcome->waits);
	/* clang-format on */
	json_object_update(all, more);
	has_failed = json_dumpf(all, report, JSON_INDENT(2)) || fputc('\n', report) == EOF;
	json_decref(all);
	return !fclose(report) && !has_failed;
}

void verdict_exit(const struct outcome *outcome, int status, json_t *more)
{
	int signal = WIFSIGNALED(outcome->wait_status) ? WTERMSIG(outcome->wait_status)
						       : outcome->interruption;

	if (report && !write_report(outcome, status, more)) {
		error(0, errno, "cannot write the report to %s", given.report);
		status = status ?: EXIT_FAILED;
	}
	if (signal && status == 128 + signal)
		signals_die_of(signal);
	exit(status);
}
