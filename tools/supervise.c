#include "supervise.h"

#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/random.h"
#include "base/signals.h"
#include "base/tally.h"
#include "command.h"
#include "strict/report.h"

struct tally_file {
	char *directory, *path;
	struct tally *tally;
};

/* A process that has changed its user must still open the file, so only a secret name guards it. */
static struct tally_file create_tally(void)
{
	static const struct tally empty = { TALLY_MAGIC };
	g_autofree char *name = g_strdup_printf("%016" PRIx64, random_u64());
	g_autofree char *relative = NULL;
	struct tally_file file = { g_build_filename(g_get_tmp_dir(), "urcm-XXXXXX", NULL) };
	int fd;

	if (random_prepare())
		exit(EXIT_FAILED);
	if (!mkdtemp(file.directory) || chmod(file.directory, 0711))
		error(EXIT_FAILED, errno, "cannot make a directory in %s", g_get_tmp_dir());
	relative = g_build_filename(file.directory, name, NULL);
	file.path = g_canonicalize_filename(relative, NULL);
	fd = open(file.path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0 || fchmod(fd, 0666) || write(fd, &empty, sizeof(empty)) != sizeof(empty) ||
	    close(fd) || !(file.tally = tally_map(file.path)))
		error(EXIT_FAILED, errno, "cannot create %s", file.path);
	return file;
}

/* A terminal's signals go to the whole process group, so the child has had those already. */
static int await_child(pid_t child, const sigset_t *signals)
{
	siginfo_t info;
	int status;

	while (waitpid(child, &status, WNOHANG) != child)
		if (sigwaitinfo(signals, &info) > 0 && info.si_signo != SIGCHLD &&
		    info.si_code != SI_KERNEL && info.si_pid != child)
			kill(child, info.si_signo);
	return status;
}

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

/* Returns the exit status for a program that has itself succeeded. */
static int judge(const uint64_t *counts, struct verdicts verdicts)
{
	int status = 0;

	if (verdicts.prints_summary)
		print_summary(counts);
	if (verdicts.requires_traffic && !counts[TALLY_PACKETS] && !counts[TALLY_SENT_BYTES]) {
		error(0, 0, "--require-traffic: no process moved any RDMA traffic");
		status = EXIT_NO_TRAFFIC;
	}
	if (counts[TALLY_BUGS]) {
		error(0, 0, "--strict has reported %" PRIu64 " bug%s", counts[TALLY_BUGS],
		      counts[TALLY_BUGS] == 1 ? "" : "s");
		status = STRICT_EXIT_STATUS;
	}
	return status;
}

static void finish(const struct tally_file *file, int status, struct verdicts verdicts)
{
	uint64_t counts[TALLY_COUNT];
	int verdict;

	unlink(file->path);
	rmdir(file->directory);
	/* Add the counts to those of an enclosing urcm run. */
	tally_start();
	for (enum tally_counter counter = 0; counter < TALLY_COUNT; counter++)
		tally_add(counter, counts[counter] = file->tally->counts[counter]);
	verdict = judge(counts, verdicts);
	if (verdicts.has_seed && (status || verdict))
		error(0, 0, "the run failed with --chaos=%u", verdicts.seed);
	if (WIFSIGNALED(status))
		signals_die_of(WTERMSIG(status));
	exit(WEXITSTATUS(status) ? WEXITSTATUS(status) : verdict);
}

void supervise(struct verdicts verdicts)
{
	static const int passed_on[] = { SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
					 SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD };
	static struct tally_file file;
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	pid_t parent = getpid(), child;
	sigset_t signals, old;

	sigemptyset(&signals);
	for (size_t i = 0; i < G_N_ELEMENTS(passed_on); i++)
		sigaddset(&signals, passed_on[i]);
	sigprocmask(SIG_BLOCK, &signals, &old);
	file = create_tally();
	child = fork();
	if (child < 0)
		error(EXIT_FAILED, errno, "cannot fork");
	if (child)
		finish(&file, await_child(child, &signals), verdicts);

	/* The parent cannot pass on SIGKILL, so the kernel is asked to. */
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent ||
	    setenv(TALLY_VARIABLE, file.path, 1))
		error(EXIT_FAILED, errno, "cannot start the program");
	signal(SIGCHLD, on_child);
	sigprocmask(SIG_SETMASK, &old, NULL);
}
