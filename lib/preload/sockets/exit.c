/* A QP ends with its process, so at exit the bridges finish what TCP leaves to the kernel. */
#include "preload/sockets/exit.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/log.h"
#include "preload/replace.h"
#include "preload/sockets/connection.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/listener.h"
#include "wire/address.h"

enum { DELIVERY_MS = 2000, IDLE_LIMIT_S = 5, CHECK_US = 1000, CHECKS_BEFORE_RELEASE = 50 };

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

/* A real device's library may have such a socket, which is not marked as ours. */
static bool is_private_socket(int fd)
{
	return socket_id(fd) && sys(fcntl, fd, F_GETFD, 0L) & FD_CLOEXEC &&
	       !label_read(fd, &(struct label){ 0 });
}

/* The files of a real device's verbs are not marked as ours. They are devices, or have no type. */
static void release_if_file(int fd, void *unused)
{
	struct stat status;

	if (is_private_socket(fd))
		return;
	if (fd != STDERR_FILENO && !fstat(fd, &status) && status.st_mode & S_IFMT &&
	    !S_ISCHR(status.st_mode))
		release(fd);
}

void exit_release_files(void)
{
	descriptors_each(0, UINT_MAX, release_if_file, NULL);
}

static bool is_open(const struct bridge *bridge)
{
	return !(poll_now(bridge->end, 0) & POLLHUP);
}

static bool is_open_listener(const struct bridge *bridge)
{
	return bridge->label.is_listener && is_open(bridge);
}

/* The end of the process is enough for any other bridge: its peer reads the end of the data. */
static bool has_work(const struct bridge *bridge)
{
	int unsent = 0;

	sys_own(ioctl, bridge->end, FIONREAD, &unsent);
	return is_open(bridge) || bridge->queued_ns ||
	       (!bridge->label.is_listener && (unsent || poll_now(bridge->end, 0) & POLLERR));
}

static bool any_bridge(bool (*test)(const struct bridge *bridge))
{
	list_for_each(node, &all_bridges)
		if (test(container_of(node, struct bridge, in_all)))
			return true;
	return false;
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

static void abort_all(void)
{
	list_for_each(node, &all_bridges) {
		struct bridge *bridge = container_of(node, struct bridge, in_all);

		if (bridge->label.is_listener)
			continue;
		log_warn(
			"resetting the connection with %s: its process is exiting, and it has been "
			"idle for %d s",
			address_text(&bridge->label.remote.any).text, IDLE_LIMIT_S);
		connection_abort(bridge, ECONNRESET);
	}
}

/* Files are released too: another process may wait for a pipe's end before it closes a socket. */
static void carry_while_active(void)
{
	uint64_t activity = connections_activity, active_ns = clock_now_ns();

	for (unsigned checks = 1; bridges_enter(); checks++) {
		bool is_done = !any_bridge(has_work);

		if (activity != connections_activity)
			active_ns = clock_now_ns();
		activity = connections_activity;
		if (!is_done && clock_now_ns() - active_ns > IDLE_LIMIT_S * NS_PER_S) {
			abort_all();
			is_done = true;
		}
		bridges_unlock();
		if (is_done)
			break;
		if (checks == CHECKS_BEFORE_RELEASE)
			exit_release_files();
		usleep(CHECK_US);
	}
}

void exit_finish_bridges(void)
{
	bool is_done = true;

	if (bridges_enter()) {
		descriptors_each(0, UINT_MAX, release_if_bridged, NULL);
		if (any_bridge(is_open))
			restart_blocked_calls();
		if (any_bridge(is_open_listener))
			listeners_move_to_new_process();
		is_done = !any_bridge(has_work);
		bridges_unlock();
	}
	if (!is_done)
		carry_while_active();
	if (bridges_were_used())
		rfcntl(-1, RSOCKET_AWAIT_DELIVERY, DELIVERY_MS);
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

__attribute__((constructor)) static void watch_quick_exit(void)
{
	at_quick_exit(exit_finish_bridges);
}
