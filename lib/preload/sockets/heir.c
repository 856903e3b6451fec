#include "preload/sockets/heir.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/signals.h"
#include "preload/sockets/bridge.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/listener.h"

enum { CHECK_MS = 100 };

/* Another thread that is connecting or starting to listen gets a second to finish. */
enum { BUSY_TRIES = 100, BUSY_WAIT_US = 10000 };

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
	while (bridges_await_delivery(CHECK_MS) > 0)
		continue;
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
