#include "base/signals.h"

#include <sys/resource.h>

#include "base/sys.h"
#include "base/util.h"

static const int faults[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS };

bool signal_is_fault(int signal)
{
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		if (signal == faults[i])
			return true;
	return false;
}

void signals_hold(sigset_t *old)
{
	sigset_t held;

	sigfillset(&held);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		sigdelset(&held, faults[i]);
	pthread_sigmask(SIG_SETMASK, &held, old);
}

bool signals_would_interrupt(const sigset_t *old, bool restarts)
{
	struct sigaction action;
	sigset_t pending;

	sigpending(&pending);
	for (int signal = 1; signal < NSIG; signal++)
		if (sigismember(&pending, signal) == 1 && !sigismember(old, signal) &&
		    !sigaction(signal, NULL, &action) && action.sa_handler != SIG_DFL &&
		    action.sa_handler != SIG_IGN && !(restarts && action.sa_flags & SA_RESTART))
			return true;
	return false;
}

bool signals_are_pending(const sigset_t *mask)
{
	sigset_t pending;

	sigpending(&pending);
	for (int signal = 1; signal < NSIG; signal++)
		if (sigismember(&pending, signal) == 1 && !sigismember(mask, signal))
			return true;
	return false;
}

void signals_release(const sigset_t *old)
{
	pthread_sigmask(SIG_SETMASK, old, NULL);
}

void signals_hold_for_write(sigset_t *old)
{
	sigset_t held;

	sigemptyset(&held);
	sigaddset(&held, SIGPIPE);
	sigaddset(&held, SIGXFSZ);
	pthread_sigmask(SIG_BLOCK, &held, old);
}

int signals_release_after_write(const sigset_t *old, int result)
{
	static const uint64_t no_time[2];
	sigset_t raised;

	if (result == -EPIPE || result == -EFBIG) {
		sigemptyset(&raised);
		sigaddset(&raised, result == -EPIPE ? SIGPIPE : SIGXFSZ);
		sys(rt_sigtimedwait, &raised, NULL, no_time, (NSIG - 1L) / 8);
	}
	signals_release(old);
	return result;
}

void signals_die_of(int number)
{
	sigset_t one;

	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	signal(number, SIG_DFL);
	sigemptyset(&one);
	sigaddset(&one, number);
	pthread_sigmask(SIG_UNBLOCK, &one, NULL);
	raise(number);
	_exit(128 + number);
}

bool signals_is_for_child(const siginfo_t *info)
{
	return info->si_signo != SIGCHLD &&
	       (info->si_code != SI_KERNEL || info->si_signo == SIGALRM ||
		(info->si_signo == SIGHUP && getsid(0) == getpid()));
}
