#include "preload/sockets/exit.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/log.h"
#include "base/signals.h"
#include "preload/replace.h"
#include "preload/sockets/connection.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/listener.h"

/* A delivery that takes longer than this is left to an heir. */
#define PATIENCE_NS (500 * NS_PER_MS)

enum { FIRST_PAUSE_US = 100, CHECK_MS = 100 };

/* Another thread that is connecting or starting to listen gets a second to finish. */
enum { BUSY_TRIES = 100, BUSY_WAIT_US = 10000 };

/*
 * Returns whether there is still work at the deadline: data on its way to a peer, or with
 * @awaits_bridges any bridge.
 */
static bool work_until(uint64_t deadline_ns, bool awaits_bridges)
{
	for (unsigned pause_us = FIRST_PAUSE_US;; pause_us = MIN(2 * pause_us, CHECK_MS * 1000)) {
		bool is_carrying = awaits_bridges && bridges_are_running();
		int is_delivering = bridges_await_delivery(CHECK_MS);

		if (is_delivering < 0 || !(is_delivering || is_carrying))
			return false;
		if (clock_now_ns() >= deadline_ns)
			return true;
		if (is_carrying)
			usleep(pause_us);
	}
}

/* Heirs */

static void close_one(int fd, void *unused)
{
	sys(close, fd);
}

/* The heir keeps none of the program's files, its terminal or its signal handlers. */
static void leave_program(void)
{
	descriptors_each(0, UINT_MAX, close_one, NULL);
	setsid();
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
}

static _Noreturn void run_to_the_end(void)
{
	sigset_t none;

	bridges_unlock();
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	while (bridges_are_running())
		usleep(CHECK_MS * 1000);
	work_until(UINT64_MAX, false);
	_exit(EXIT_SUCCESS);
}

/* The heir closes its end of a pipe once it is listening, and this process waits for that. */
void heir_take_listeners(void)
{
	int ready[2], role = sys(pipe2, ready, O_CLOEXEC);

	if (!role) {
		descriptor_mark(ready[1]);
		listeners_suspend();
		role = bridges_fork(HEIR_GETS_LISTENERS);
		if (!role) {
			leave_program();
			listeners_resume();
			descriptor_close(ready[1]);
			run_to_the_end();
		}
		descriptor_close(ready[1]);
		sys(read, ready[0], &(char){ 0 }, 1L);
		sys(close, ready[0]);
	}
	if (role < 0) {
		log_warn("cannot keep a listener for other processes: %s", strerror(-role));
		listeners_resume();
	}
}

/* Takes the lock, and returns as bridges_fork() does. */
static int fork_with_connections(void)
{
	bridges_lock();
	for (int i = 0; bridges_have_unlocked_use(); i++) {
		if (i == BUSY_TRIES)
			return -EBUSY;
		bridges_pause();
		usleep(BUSY_WAIT_US);
		bridges_resume();
	}
	bridges_stop_polling();
	listeners_suspend();
	return bridges_fork(HEIR_GETS_CONNECTIONS);
}

static int hand_over(void)
{
	int role =
		bridges_are_locked_by_caller() ? -EDEADLK : sys_result(rfcntl(-1, RSOCKET_PAUSE));

	if (role)
		return role;
	role = fork_with_connections();
	if (!role)
		leave_program();
	if (rfcntl(-1, RSOCKET_RESUME)) {
		log_warn("connections are lost, for want of a thread: %s", strerror(errno));
		if (!role)
			sys(exit_group, EXIT_FAILURE);
	}
	if (!role)
		run_to_the_end();
	listeners_resume();
	bridges_unlock();
	return MIN(role, 0);
}

/* A signal handler that ran while urcm's threads are paused could wait for them for ever. */
int heir_take_connections(void)
{
	sigset_t signals;
	int err;

	signals_hold(&signals);
	err = hand_over();
	signals_release(&signals);
	return err;
}

/* Exiting */

/*
 * Other threads may still be running, so a descriptor is not closed, which would free its number.
 * It is replaced by a socket on which nothing ever happens.
 */
static void release(int fd)
{
	static int silent[2] = { -1, -1 };

	if (silent[0] < 0 && !sys(socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, silent))
		silent[1] = descriptor_adopt(silent[1]);
	if (silent[0] < 0)
		sys(close, fd);
	else
		descriptor_replace(fd, silent[0]);
}

static void release_if_bridged(int fd, void *unused)
{
	if (bridge_find(socket_id(fd)))
		release(fd);
}

/*
 * The files of a real device's library are not marked as ours, so all that may be such are kept:
 * devices, files that have no type, and close-on-exec sockets.
 */
static void release_if_file(int fd, void *unused)
{
	struct stat status;

	if (socket_id(fd) && sys(fcntl, fd, F_GETFD, 0L) & FD_CLOEXEC && !is_bridged(fd))
		return;
	if (fd != STDERR_FILENO && !fstat(fd, &status) && status.st_mode & S_IFMT &&
	    !S_ISCHR(status.st_mode))
		release(fd);
}

void exit_release_files(void)
{
	descriptors_each(0, UINT_MAX, release_if_file, NULL);
}

static bool is_open_listener(const struct bridge *bridge)
{
	return is_listener(bridge) && bridge_is_open(bridge);
}

/*
 * A thread that is blocked in a call keeps that call's socket open. glibc makes every thread take
 * part in a change of group, even to the same one, and the call then restarts on the new
 * descriptor.
 */
static void restart_blocked_calls(void)
{
	int unused __attribute__((unused));

	bridges_pause();
	unused = setresgid(-1, -1, -1);
	bridges_resume();
}

void exit_deliver_before_exec(void)
{
	if (work_until(clock_now_ns() + PATIENCE_NS, false) && heir_take_connections())
		work_until(UINT64_MAX, false);
}

/* Returns whether another process still holds a connection. */
static bool close_sockets(void)
{
	descriptors_each(0, UINT_MAX, release_if_bridged, NULL);
	if (bridges_any(bridge_is_open))
		restart_blocked_calls();
	if (bridges_any(is_open_listener))
		heir_take_listeners();
	connections_flush();
	return bridges_any(bridge_is_open);
}

void exit_finish_bridges(void)
{
	bool is_held = false;

	if (!bridges_were_used())
		return;
	if (bridges_enter()) {
		is_held = close_sockets();
		bridges_unlock();
	}
	if (!is_held && !work_until(clock_now_ns() + PATIENCE_NS, true))
		return;
	/* The end of a PID namespace's first process would kill its heir. */
	if (getpid() != 1 && !heir_take_connections())
		return;
	/* Another process may wait for the end of a pipe before it closes a socket, or reads. */
	exit_release_files();
	work_until(UINT64_MAX, true);
}

/* exit() flushes its streams only after the destructors. glibc's fcloseall() is that same step. */
__attribute__((destructor)) static void finish_at_exit(void)
{
	if (bridges_are_running())
		fcloseall();
	exit_finish_bridges();
}

REPLACE(void, _exit, int status)
{
	exit_finish_bridges();
	sys(exit_group, status);
}

REPLACE(void, _Exit, int status)
{
	replaced__exit(status);
}

/* libc's daemon() would end this process without coming through _exit() above. */
REPLACE(int, daemon, int keeps_directory, int keeps_streams)
{
	pid_t pid = bridges_are_running() ? fork() : 0;

	if (pid > 0)
		replaced__exit(EXIT_SUCCESS);
	return pid < 0 ? -1 : NEXT(daemon)(keeps_directory, keeps_streams);
}

__attribute__((constructor)) static void register_quick_exit(void)
{
	at_quick_exit(exit_finish_bridges);
}
