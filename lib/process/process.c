#include "process/process.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

#include "base/checkers.h"
#include "base/fork.h"
#include "base/sys.h"
#include "runtime/event_queue.h"

static struct process process;
static atomic_bool is_ready;

/* Resetting */

/*
 * Forget every peer, connection and QP, without a word to anyone. A forked child does this because
 * they are its parent's. Contexts, PDs, memory regions, CQs, channels and unbound ids stay usable.
 */
static void reset(bool in_child)
{
	runtime_lock_others(&process.runtime);
	/* First of all, so that no later step takes a token from a socket of the parent's. */
	if (in_child)
		event_queues_renew(&process.runtime, true);
	/* Next, so that no later step can send anything or change a link. */
	fabric_disconnect(&process.fabric);
	devices_reset(in_child);
	manager_reset(&process.manager);
	/* Last, because the steps above give it their descriptors to close. */
	fabric_stop(&process.fabric, in_child);
	runtime_unlock_others(&process.runtime);
}

/* The fabric's calls to the layers above it */

static void receive_mad(const uint8_t mad[MAD_SIZE], const struct path *from)
{
	manager_receive(&process.manager, mad, from);
}

static void dispatch(const uint8_t mad[MAD_SIZE], const struct path *from)
{
	dispatch_mad(&process.manager, mad, from);
}

static void peer_gone(const struct path *path)
{
	manager_peer_gone(&process.manager, path);
}

static void addresses_read(bool have_changed)
{
	if (have_changed) {
		devices_raise_changes();
		hotplug_check_soon(&process.manager);
	}
	listen_expose_all(&process.manager);
}

static void describe(struct status *status)
{
	manager_describe(&process.manager, status);
	devices_describe(status);
}

static bool is_idle(void)
{
	return devices_are_idle() && !process.manager.ids_in_use;
}

static void reset_in_place(void)
{
	reset(false);
}

static const struct fabric_ops fabric_ops = {
	.receive_packet = devices_receive_packet,
	.find_qp_path = devices_find_qp_path,
	.receive_multicast = devices_receive_multicast,
	.receive_mad = receive_mad,
	.dispatch_mad = dispatch,
	.peer_gone = peer_gone,
	.addresses_read = addresses_read,
	.describe = describe,
	.is_idle = is_idle,
	.reset = reset_in_place,
};

/* Forking */

/*
 * One process keeps everything and the other forgets it: the child, except in backend_fork(). Until
 * that one has closed its copies of our sockets, it holds our ports, and hides our death from our
 * peers. So the keeper holds the main lock until this pipe closes, or the other seems stopped.
 */
static int forgotten[2];
static bool has_pipe;
static _Thread_local bool is_fork_reversed;

/* A handler that forks within one of our calls, as crash reporters do, must go on to exec or exit.
 */
static _Thread_local bool is_fork_reentrant;

static void before_fork(void)
{
	is_fork_reentrant = !is_ready || call_is_reentrant();
	if (is_fork_reentrant)
		return;
	runtime_freeze(&process.runtime);
	has_pipe = process.runtime.loop && sys(pipe2, forgotten, O_CLOEXEC) == 0;
}

static void keep(bool in_child)
{
	struct timespec limit = { .tv_sec = 5 };
	int saved_errno = errno;

	if (is_fork_reentrant)
		return;
	runtime_thaw(&process.runtime, in_child);
	if (has_pipe) {
		sys(close, forgotten[1]);
		while (sys(ppoll, &(struct pollfd){ .fd = forgotten[0] }, 1L, &limit, NULL, 0L) ==
		       -EINTR)
			continue;
		sys(close, forgotten[0]);
	}
	runtime_unlock(&process.runtime);
	errno = saved_errno;
}

static void forget(bool in_child)
{
	if (is_fork_reentrant)
		return;
	runtime_thaw(&process.runtime, in_child);
	reset(true);
	if (has_pipe) {
		sys(close, forgotten[0]);
		sys(close, forgotten[1]);
	}
	runtime_unlock(&process.runtime);
}

ON_FORK(FORK_SHARDS)
{
	if (phase == FORK_PREPARE)
		before_fork();
	else if (!is_fork_reversed)
		(phase == FORK_IN_CHILD ? forget : keep)(phase == FORK_IN_CHILD);
}

int backend_pause(void)
{
	struct runtime *runtime = &process_get()->runtime;

	if (process.manager.devices->are_real)
		return -ENOTSUP;
	if (LOCKED(runtime, loop_is_broken(runtime)))
		return -EBADF;
	loop_join(runtime);
	return 0;
}

/* A fork handler cannot tell whether the fork has succeeded, so the second half is done here. */
int backend_fork(void)
{
	int pid;

	is_fork_reversed = true;
	pid = sys_result(fork());
	is_fork_reversed = false;
	if (pid > 0)
		forget(false);
	else
		keep(pid == 0);
	return pid;
}

int backend_resume(void)
{
	return LOCKED(&process.runtime, loop_resume(&process.runtime));
}

/* Beginning and ending */

static void prepare(void)
{
	runtime_init(&process.runtime);
	fabric_init(&process.fabric, &process.runtime, &fabric_ops);
	manager_init(&process.manager, &process.fabric, devices_init(&process));
	atomic_exchange(&is_ready, true);
	checkers_happens_before(&is_ready);
}

struct process *process_get(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, prepare);
	checkers_happens_after(&is_ready);
	return &process;
}

/*
 * A process of this host will see our links hang up, but other hosts have to be told. The priority
 * puts this after destructors that have none, which may still have something to send.
 */
__attribute__((destructor(101))) static void leave(void)
{
	if (!is_ready || call_is_reentrant() || runtime_is_stuck(&process.runtime))
		return;
	runtime_lock(&process.runtime);
	manager_leave(&process.manager);
	fabric_leave(&process.fabric);
	devices_leave();
	runtime_unlock(&process.runtime);
	if (checkers_is_valgrind())
		loop_join(&process.runtime);
}

int backend_open_channel(struct backend_channel **channel, int *fd)
{
	return manager_open_channel(&process_get()->manager, channel, fd);
}
