#include "series.h"

#include <errno.h>
#include <error.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "base/signals.h"
#include "command.h"
#include "run_options.h"
#include "stuck.h"
#include "tally_file.h"
#include "verdict.h"

/* Without --timeout, a run of a sweep hangs if it takes this much longer than the first did. */
enum { HANG_FACTOR = 5, HANG_MARGIN_S = 3 };

static struct supervision begin(int (*become_program)(void))
{
	json_set_alloc_funcs(g_malloc, g_free);
	verdict_open_report();
	if (given.seed_choice == SEED_DRAWN && !given.repeats)
		error(0, 0, "--chaos=%u", given.seed);
	return (struct supervision){ become_program, .timeout_ns = given.timeout_ns,
				     .halts = given.halts,
				     .counts_traffic = given.prints_summary ||
						       given.requires_traffic || given.report,
				     .ends_leftovers = given.repeats || given.sweeps };
}

static void use_seed(void)
{
	g_autofree char *seed = g_strdup_printf("%u", given.seed);

	if (given.seed_choice != SEED_NONE && setenv("URCM_CHAOS", seed, 1))
		error(EXIT_FAILED, errno, "cannot set URCM_CHAOS");
}

/* The command line for the latest run alone, with up to two more options. */
static char *command_for_run(char *first, char *second)
{
	g_autofree char *chaos = g_strdup_printf("--chaos=%u", given.seed);
	char *added[] = { given.seed_choice == SEED_NONE ? "--chaos=off" : chaos, first, second,
			  NULL };

	return run_options_command(&added[!given.chaos]);
}

void series_run_once(int (*become_program)(void))
{
	struct supervision supervision = begin(become_program);
	struct outcome outcome;
	int status;

	use_seed();
	outcome = supervise(&supervision);
	status = verdict_announce(&outcome);
	if (status && given.seed_choice != SEED_NONE)
		error(0, 0, "the run failed with --chaos=%u", given.seed);
	verdict_exit(&outcome, status, NULL);
}

/* --repeat */

void series_repeat(int (*become_program)(void))
{
	struct supervision supervision = begin(become_program);
	uint32_t first_seed = given.seed;
	struct outcome outcome = { 0 };
	char *command = NULL;
	unsigned count = 0;
	int status = 0;

	while (count < given.repeats && !status && !outcome.interruption) {
		outcome_free(&outcome);
		given.seed = first_seed + count++;
		use_seed();
		outcome = supervise(&supervision);
		status = verdict_announce(&outcome);
	}
	if (status || outcome.interruption) {
		command = command_for_run(NULL, NULL);
		error(0, 0, "--repeat: run %u of %u %s. To repeat it:\n  %s", count, given.repeats,
		      outcome.interruption ? "was interrupted" : "failed", command);
	} else if (given.seed_choice == SEED_NONE) {
		error(0, 0, "--repeat: no run of %u failed", count);
	} else {
		error(0, 0, "--repeat: no run of %u failed, with seeds %u to %u", count, first_seed,
		      given.seed);
	}
	verdict_exit(&outcome, outcome.interruption ? 128 + outcome.interruption : status,
		     json_pack("{s:i s:o?}", "runs", count, "repeat_command",
			       command ? text_json(command) : NULL));
}

/* --sweep */

struct sweep {
	struct supervision supervision;
	unsigned run_count;
	int interruption;
	json_t *failures;
};

/* A shell exits with 128 plus the signal that has ended its last command. */
static int crash_signal(int wait_status)
{
	int number =
		WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status) - 128;

	return signal_is_fault(number) || number == SIGABRT ? number : 0;
}

/* Returns NULL if the program has coped, as it has when it exits with an error. */
static const char *result_of(const struct outcome *outcome)
{
	if (outcome->ending == ENDED_BY_TIMEOUT)
		return "hang";
	if (crash_signal(outcome->wait_status))
		return "crash";
	return outcome->counts[TALLY_BUGS] ? "bug" : NULL;
}

static void report_failure(struct sweep *sweep, const char *fault, const struct outcome *outcome)
{
	g_autofree char *option = g_strconcat("--fault=", fault, NULL);
	g_autofree char *timeout =
		g_strdup_printf("--timeout=%" PRIu64 "s", sweep->supervision.timeout_ns / NS_PER_S);
	bool needs_timeout = outcome->ending == ENDED_BY_TIMEOUT && !given.timeout_ns;
	g_autofree char *command = command_for_run(option, needs_timeout ? timeout : NULL);
	int signal = crash_signal(outcome->wait_status);

	error(0, 0, "--sweep: a %s with %s%s%s", result_of(outcome), fault, signal ? ": " : "",
	      signal ? strsignal(signal) : "");
	stuck_print(outcome->waits);
	verdict_list_bugs(outcome);
	fprintf(stderr, "  To repeat it: %s\n", command);
	json_array_append_new(sweep->failures,
			      json_pack("{s:o s:s s:o s:O s:O}", "fault", text_json(fault),
					"result", result_of(outcome), "repeat_command",
					text_json(command), "findings", outcome->findings, "waits",
					outcome->waits));
}

/* AddressSanitizer would turn a crash into an exit status, which looks like coping. */
static void fail_call(struct sweep *sweep, enum call call, uint64_t number)
{
	const char *others = getenv("URCM_FAULT") ?: "";
	g_autofree char *fault = g_strdup_printf("fail=%s:%" PRIu64, call_name(call), number);
	g_autofree char *faults = g_strconcat(others, *others ? "," : "", fault, NULL);
	g_autofree char *variable = g_strconcat("URCM_FAULT=", faults, NULL);
	g_autofree char *sanitizer = g_strconcat(
		"ASAN_OPTIONS=abort_on_error=1:detect_leaks=0:", getenv("ASAN_OPTIONS"), NULL);
	struct supervision supervision = sweep->supervision;
	struct outcome outcome;

	supervision.variables = (char *[]){ variable, sanitizer, NULL };
	outcome = supervise(&supervision);
	sweep->interruption = outcome.interruption;
	sweep->run_count += !outcome.interruption;
	/* One --fault extends another, but replaces the variable. */
	if (result_of(&outcome) && !outcome.interruption)
		report_failure(sweep, given.faults ? fault : faults, &outcome);
	outcome_free(&outcome);
}

/* The first call of every kind comes before the second of any, for a user who stops the sweep. */
static void fail_each_call(struct sweep *sweep, const uint64_t *most_calls, uint64_t total)
{
	for (uint64_t number = 1; sweep->run_count < total && !sweep->interruption; number++)
		for (enum call call = 0; call_is_for_set_up(call) && !sweep->interruption; call++)
			if (number <= most_calls[call])
				fail_call(sweep, call, number);
}

void series_sweep(int (*become_program)(void))
{
	struct sweep sweep = { begin(become_program), .failures = json_array() };
	struct outcome first;
	uint64_t total = 0;
	int status;

	use_seed();
	first = supervise(&sweep.supervision);
	status = verdict_announce(&first);
	for (enum call call = 0; call_is_for_set_up(call); call++)
		total += first.most_calls[call];
	if (status || !total || first.interruption) {
		error(0, 0, "--sweep: the run without a fault %s",
		      status || first.interruption ? "has to succeed first"
						   : "made no set-up call");
		verdict_exit(&first, status ?: EXIT_FAILURE, NULL);
	}
	sweep.supervision.is_hidden = true;
	sweep.supervision.timeout_ns =
		given.timeout_ns
			?: roundup(HANG_FACTOR * first.duration_ns, NS_PER_S) +
				   HANG_MARGIN_S * NS_PER_S;
	error(0, 0, "--sweep: failing %" PRIu64 " calls in turn; a run that takes %g s is a hang",
	      total, (double)sweep.supervision.timeout_ns / NS_PER_S);
	fail_each_call(&sweep, first.most_calls, total);
	error(0, 0, "--sweep: %zu of %u runs crashed, hung or had a bug",
	      json_array_size(sweep.failures), sweep.run_count);
	first.interruption = sweep.interruption;
	status = json_array_size(sweep.failures) ? EXIT_FAILURE : EXIT_SUCCESS;
	verdict_exit(&first, sweep.interruption ? 128 + sweep.interruption : status,
		     json_pack("{s:i s:o}", "runs", sweep.run_count + 1, "sweep", sweep.failures));
}
