#include "relay.h"

#include <signal.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/signals.h"

/* The signals that we wait for, and the settings that the program is to inherit. */
static struct {
	sigset_t awaited, old_mask;
	sighandler_t old_on_child;
} signals;

void relay_block_signals(void)
{
	static const int awaited[] = { SIGHUP,	SIGINT,	 SIGQUIT, SIGTERM,
				       SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD };
	sigset_t blocked;

	signals.old_on_child = signal(SIGCHLD, SIG_DFL);
	sigemptyset(&signals.awaited);
	for (size_t i = 0; i < ARRAY_SIZE(awaited); i++)
		sigaddset(&signals.awaited, awaited[i]);
	/* A closed standard error must not keep us from ending the processes. */
	blocked = signals.awaited;
	sigaddset(&blocked, SIGPIPE);
	sigprocmask(SIG_BLOCK, &blocked, &signals.old_mask);
}

void relay_restore_signals(void)
{
	signal(SIGCHLD, signals.old_on_child);
	sigprocmask(SIG_SETMASK, &signals.old_mask, NULL);
}

static bool asks_us_to_end(int number)
{
	struct sigaction action;

	return (number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM) &&
	       !sigaction(number, NULL, &action) && action.sa_handler != SIG_IGN;
}

int relay_next_signal(pid_t child, uint64_t longest_ns)
{
	struct timespec wait = clock_timespec(MIN(longest_ns, 3600 * NS_PER_S));
	siginfo_t info;

	if (sigtimedwait(&signals.awaited, &info, &wait) < 0 || info.si_pid == child)
		return 0;
	if (signals_is_for_child(&info))
		kill(child, info.si_signo);
	return asks_us_to_end(info.si_signo) ? info.si_signo : 0;
}

int relay_until_end(pid_t child)
{
	int status = 0;

	while (waitpid(child, &status, WNOHANG) != child)
		relay_next_signal(child, UINT64_MAX);
	return status;
}
