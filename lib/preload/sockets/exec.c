/*
 * exec() in a process that owns bridges. It would end their QPs, so they go to heirs. Where no heir
 * can take the connections, the new program runs in a child, and this process stays as its
 * stand-in: it runs the bridges, passes on signals, and ends as the child does.
 */
#include <alloca.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/signals.h"
#include "base/thread.h"
#include "preload/replace.h"
#include "preload/sockets/connection.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/exit.h"

static void note_descriptor(int fd, void *unused)
{
	struct bridge *bridge = bridge_find(socket_id(fd));

	if (bridge && !(sys(fcntl, fd, F_GETFD, 0L) & FD_CLOEXEC))
		bridge->fate = KEPT_HERE;
	else if (bridge && bridge->fate == HELD_ELSEWHERE)
		bridge->fate = CLOSED_BY_EXEC;
}

static void forget_fate(struct bridge *listener)
{
	listener->fate = HELD_ELSEWHERE;
}

static bool survives_exec(const struct bridge *bridge)
{
	return is_listener(bridge) && bridge->fate != CLOSED_BY_EXEC && bridge_is_open(bridge);
}

/*
 * Returns whether there are connections. One that is close-on-exec counts too, since it may be
 * closed only once the exec has succeeded, and only if no other process holds it.
 */
static bool prepare_bridges(void)
{
	bool has_connections;

	if (!bridges_enter())
		return false;
	bridges_each(is_listener, forget_fate);
	descriptors_each(0, UINT_MAX, note_descriptor, NULL);
	if (bridges_any(survives_exec))
		heir_take_listeners();
	connections_flush();
	has_connections = bridges_any(is_connection);
	bridges_unlock();
	return has_connections;
}

/* Returns the child's wait status. A terminal's signals are not relayed: the child has them. */
static int relay_signals(pid_t child)
{
	siginfo_t info;
	sigset_t all;
	int status;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	for (;;) {
		pid_t changed = waitpid(child, &status, WNOHANG | WUNTRACED);

		if (changed > 0 && !WIFSTOPPED(status))
			return status;
		if (changed > 0)
			raise(SIGSTOP);
		else if (sigwaitinfo(&all, &info) > 0 && signals_is_for_child(&info))
			kill(child, info.si_signo);
	}
}

static _Noreturn void stand_in_for(pid_t child)
{
	int status;

	exit_release_files();
	if (is_bridged(STDERR_FILENO))
		descriptor_replace(STDERR_FILENO, sys(eventfd2, 0, 0));
	status = relay_signals(child);
	exit_finish_bridges();
	if (WIFSIGNALED(status))
		signals_die_of(WTERMSIG(status));
	_exit(WEXITSTATUS(status));
}

/*
 * In the child, returns the pipe on which to report a failed exec. In the parent, returns only if
 * the fork or the exec has failed, with its -errno.
 */
static int fork_for_exec(void)
{
	struct sigaction on_child;
	int report[2], error = 0;
	sigset_t signals;
	pid_t child;

	if (pipe2(report, O_CLOEXEC))
		return -errno;
	signals_hold(&signals);
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL }, &on_child);
	child = sys_result(fork());
	sys(close, report[child ? 1 : 0]);
	if (!child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (child > 0 && sys(read, report[0], &error, sizeof(error)) <= 0)
		stand_in_for(child);
	if (child > 0)
		waitpid(child, NULL, 0);
	if (child)
		sys(close, report[0]);
	sigaction(SIGCHLD, &on_child, NULL);
	signals_release(&signals);
	return child < 0 ? child : child ? -error : report[1];
}

enum { NO_PIPE = INT_MAX };

/* Returns -errno if the exec is not to go ahead; else the argument for exec_failed(). */
static int exec_prepare(void)
{
	if (prepare_bridges()) {
		if (!heir_take_connections())
			return NO_PIPE;
		/* exec() has to end the program's other threads, and a stand-in cannot. */
		if (threads_of_program() <= 1)
			return fork_for_exec();
		log_warn("connections are reset by exec() in a process that has several threads");
	}
	if (bridges_were_used())
		exit_deliver_before_exec();
	return NO_PIPE;
}

static int exec_failed(int report)
{
	if (report != NO_PIPE) {
		sys(write, report, &(int){ errno }, sizeof(int));
		sys(exit_group, EXIT_FAILURE);
	}
	return -1;
}

#define EXEC(name, parameters, arguments)                                                          \
	REPLACE(int, name, UNWRAP parameters)                                                      \
	{                                                                                          \
		int report = exec_prepare();                                                       \
                                                                                                   \
		if (report < 0)                                                                    \
			return (int)sys_return(report);                                            \
		NEXT(name)(UNWRAP arguments);                                                      \
		return exec_failed(report);                                                        \
	}

/* clang-format off */
EXEC(execve,   (const char *path, char **argv, char **envp), (path, argv, envp))
EXEC(execv,    (const char *path, char **argv),              (path, argv))
EXEC(execvpe,  (const char *file, char **argv, char **envp), (file, argv, envp))
EXEC(execvp,   (const char *file, char **argv),              (file, argv))
EXEC(fexecve,  (int fd, char **argv, char **envp),           (fd, argv, envp))
EXEC(execveat, (int fd, const char *path, char **argv, char **envp, int flags),
     (fd, path, argv, envp, flags))
/* clang-format on */

/* The arguments are gathered on the stack, since the caller may be a signal handler. */
static int exec_list(int (*call)(const char *path, char **argv, char **envp), const char *path,
		     char *first, va_list rest, bool has_environment)
{
	size_t count = 1;
	va_list copy;
	char **argv;

	va_copy(copy, rest);
	for (const char *next = first; next; next = va_arg(copy, char *))
		count++;
	va_end(copy);
	argv = alloca(count * sizeof(*argv));
	argv[0] = first;
	for (size_t i = 1; i < count; i++)
		argv[i] = va_arg(rest, char *);
	return call(path, argv, has_environment ? va_arg(rest, char **) : environ);
}

#define EXEC_LIST(name, call, has_environment)                                                     \
	REPLACE(int, name, const char *path, char *first, ...)                                     \
	{                                                                                          \
		va_list rest;                                                                      \
		int result;                                                                        \
                                                                                                   \
		va_start(rest, first);                                                             \
		result = exec_list(call, path, first, rest, has_environment);                      \
		va_end(rest);                                                                      \
		return result;                                                                     \
	}

EXEC_LIST(execl, replaced_execve, false)
EXEC_LIST(execle, replaced_execve, true)
EXEC_LIST(execlp, replaced_execvpe, false)
