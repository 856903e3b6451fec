/* librspreload wraps signal handlers to keep them out of its lock. A program must not notice. */
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"
#include "sockets/bridged.h"

/* These are declared under other names, or as deprecated, or not at all. */
sighandler_t old_sigset(int signal, sighandler_t handler) __asm__("sigset");
sighandler_t bsd_signal(int signal, sighandler_t handler);

static volatile sig_atomic_t calls, calls_in_lock;
static int chosen_signal = SIGUSR1;
static siginfo_t last_info;
static sigjmp_buf way_out;

static void count(int signal)
{
	calls++;
	calls_in_lock += is_in_action;
}

static void count_and_keep_info(int signal, siginfo_t *info, void *context)
{
	count(signal);
	last_info = *info;
}

static sighandler_t with_flags(int signal, sighandler_t handler, int flags)
{
	struct sigaction old, action = { .sa_handler = handler, .sa_flags = flags };

	ck_assert_int_eq(sigaction(signal, &action, &old), 0);
	return old.sa_handler;
}

static sighandler_t by_sigaction(int signal, sighandler_t handler)
{
	return with_flags(signal, handler, 0);
}

static sighandler_t for_one_signal(int signal, sighandler_t handler)
{
	return with_flags(signal, handler, SA_RESETHAND);
}

/* These are never called, so any addresses will do. */
static sighandler_t after_many_others(int signal, sighandler_t handler)
{
	for (uintptr_t i = 1; i < 100; i++)
		by_sigaction(SIGUSR2, (sighandler_t)((uintptr_t)count + i));
	return by_sigaction(signal, handler);
}

static sighandler_t (*const installers[])(int signal, sighandler_t handler) = {
	by_sigaction, signal,	   bsd_signal,	   ssignal,
	old_sigset,   sysv_signal, for_one_signal, after_many_others,
};

static void raise_chosen(void)
{
	raise(chosen_signal);
}

LOOP_TEST(a_handler_runs_once_and_only_after_the_lock, COUNT(installers))
{
	installers[_i](SIGUSR1, count);
	connect_ends();
	wait_and_meanwhile(wait_in_poll, raise_chosen);
	ck_assert_int_eq(calls, 1);
	ck_assert_int_eq(calls_in_lock, 0);
}
END_TEST

LOOP_TEST(a_program_gets_back_the_handler_that_it_installed, COUNT(installers))
{
	by_sigaction(SIGUSR1, count);
	ck_assert(installers[_i](SIGUSR1, SIG_IGN) == count);
	ck_assert(installers[_i](SIGUSR1, count) == SIG_IGN);
	ck_assert(by_sigaction(SIGUSR1, SIG_DFL) == count);
}
END_TEST

static void queue_three(void)
{
	for (int value = 1; value <= 3; value++)
		sigqueue(getpid(), chosen_signal, (union sigval){ value });
}

/* Of a standard signal the first is kept. Real-time ones are all kept, in order. */
LOOP_TEST(a_signal_that_had_to_wait_keeps_its_details, 2)
{
	struct sigaction action = { .sa_sigaction = count_and_keep_info, .sa_flags = SA_SIGINFO };

	chosen_signal = _i ? SIGRTMIN : SIGUSR1;
	sigaction(chosen_signal, &action, NULL);
	connect_ends();
	wait_and_meanwhile(wait_in_poll, queue_three);
	ck_assert_int_eq(calls, _i ? 3 : 1);
	ck_assert_int_eq(calls_in_lock, 0);
	ck_assert_int_eq(last_info.si_code, SI_QUEUE);
	ck_assert_int_eq(last_info.si_pid, getpid());
	ck_assert_int_eq(last_info.si_value.sival_int, _i ? 3 : 1);
}
END_TEST

static void jump_out(int signal)
{
	siglongjmp(way_out, 1);
}

static void raise_both(void)
{
	raise(SIGUSR1);
	raise(SIGUSR2);
}

TEST(a_handler_may_jump_away_and_no_other_signal_is_lost)
{
	struct sigaction action = { .sa_handler = jump_out };

	sigfillset(&action.sa_mask);
	sigaction(SIGUSR1, &action, NULL);
	signal(SIGUSR2, count);
	connect_ends();
	if (!sigsetjmp(way_out, true)) {
		wait_and_meanwhile(wait_in_poll, raise_both);
		ck_abort_msg("the handler did not run");
	}
	ck_assert_int_eq(calls, 1);
	pass_byte();
}
END_TEST

TEST(a_child_of_vfork_does_not_change_its_parents_handler)
{
	pid_t child;

	signal(SIGUSR1, count);
	/* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
	child = vfork();
	if (!child) {
		signal(SIGUSR1, _exit);
		_exit(EXIT_SUCCESS);
	}
	/* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
	waitpid(child, NULL, 0);
	raise(SIGUSR1);
	ck_assert_int_eq(calls, 1);
}
END_TEST
