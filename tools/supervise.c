#include "supervise.h"

#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/signals.h"
#include "command.h"
#include "process_tree.h"
#include "relay.h"
#include "stuck.h"
#include "tally_file.h"

#define HALT_CHECK_INTERVAL_NS (20 * NS_PER_MS)

/* Starting the program */

/* The parent cannot pass on SIGKILL, so the kernel is asked to. */
static pid_t fork_bound_child(void)
{
	pid_t parent = getpid(), child = fork();

	if (child < 0)
		error(EXIT_FAILED, errno, "cannot fork");
	if (!child && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
		error(EXIT_FAILED, errno, "cannot start the program");
	return child;
}

static void hide(void)
{
	int null = open("/dev/null", O_RDWR);

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (dup2(null, fd) < 0)
			error(EXIT_FAILED, errno, "cannot open /dev/null");
	if (null > STDERR_FILENO)
		close(null);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
}

static _Noreturn void start_program(const struct supervision *supervision, const char *tally_path)
{
	for (char **variable = supervision->variables; variable && *variable; variable++)
		if (putenv(*variable))
			error(EXIT_FAILED, errno, "cannot set %s", *variable);
	if (setenv(TALLY_VARIABLE, tally_path, 1))
		error(EXIT_FAILED, errno, "cannot set " TALLY_VARIABLE);
	if (supervision->is_hidden)
		hide();
	relay_restore_signals();
	exit(supervision->become_program());
}

/* Waiting for it */

/* Orphans that we have adopted are reaped too. */
static bool has_ended(pid_t child, struct outcome *outcome)
{
	pid_t reaped;
	int status;

	while ((reaped = waitpid(-1, &status, WNOHANG)) > 0 && reaped != child)
		continue;
	if (reaped == child)
		outcome->wait_status = status;
	return reaped == child;
}

static enum ending await_child(pid_t child, const struct supervision *supervision,
			       const struct tally *counted, struct outcome *outcome)
{
	uint64_t start_ns = clock_now_ns(), limit_ns = supervision->timeout_ns ?: UINT64_MAX;

	for (;;) {
		bool is_over = has_ended(child, outcome);
		uint64_t wait_ns;

		outcome->duration_ns = clock_now_ns() - start_ns;
		if (supervision->halts && counted->counts[TALLY_HALTS])
			return ENDED_BY_BUG;
		if (is_over)
			return ENDED_BY_ITSELF;
		if (outcome->duration_ns >= limit_ns)
			return ENDED_BY_TIMEOUT;
		wait_ns = MIN(limit_ns - outcome->duration_ns,
			      supervision->halts ? HALT_CHECK_INTERVAL_NS : UINT64_MAX);
		outcome->interruption = relay_next_signal(child, wait_ns) ?: outcome->interruption;
	}
}

/*
 * A shell that executes us in its own place leaves us its children. They are no part of the run,
 * and must not be ended with it. So in that case only a new child of ours returns, to supervise.
 */
static void leave_other_children(void)
{
	pid_t child;
	int status;

	if (waitid(P_ALL, 0, &(siginfo_t){ 0 }, WEXITED | WNOHANG | WNOWAIT))
		return;
	child = fork_bound_child();
	if (!child)
		return;
	status = relay_until_end(child);
	if (WIFSIGNALED(status))
		signals_die_of(WTERMSIG(status));
	exit(WEXITSTATUS(status));
}

static void become_supervisor(const struct supervision *supervision)
{
	static bool has_begun;

	if (has_begun)
		return;
	has_begun = true;
	relay_block_signals();
	if (supervision->timeout_ns || supervision->halts || supervision->ends_leftovers) {
		leave_other_children();
		process_tree_adopt_orphans();
	}
}

/* Ending it */

static json_t *explain_timeout(const struct supervision *supervision)
{
	json_t *waits = stuck_explain();

	if (!supervision->is_hidden) {
		error(0, 0, "--timeout: the run has not ended after %g s",
		      (double)supervision->timeout_ns / NS_PER_S);
		stuck_print(waits);
	}
	return waits;
}

struct outcome supervise(const struct supervision *supervision)
{
	struct outcome outcome = { 0 };
	struct tally_file file;
	pid_t child;

	become_supervisor(supervision);
	file = tally_file_create();
	/* An enclosing urcm run may want the counts. */
	file.tally->counts_traffic = supervision->counts_traffic || getenv(TALLY_VARIABLE);
	child = fork_bound_child();
	if (!child)
		start_program(supervision, file.path);
	outcome.ending = await_child(child, supervision, file.tally, &outcome);
	outcome.waits =
		outcome.ending == ENDED_BY_TIMEOUT ? explain_timeout(supervision) : json_array();
	if (outcome.ending != ENDED_BY_ITSELF || supervision->ends_leftovers ||
	    (outcome.interruption && supervision->timeout_ns))
		process_tree_end();
	for (enum tally_counter counter = 0; counter < TALLY_COUNT; counter++)
		outcome.counts[counter] = file.tally->counts[counter];
	for (enum call call = 0; call < CALL_COUNT; call++)
		outcome.most_calls[call] = file.tally->most_calls[call];
	outcome.findings = tally_file_collect(&file, !supervision->is_hidden);
	tally_file_remove(&file);
	return outcome;
}

void outcome_free(struct outcome *outcome)
{
	json_decref(outcome->findings);
	json_decref(outcome->waits);
}
