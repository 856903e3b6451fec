#include "process/process.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

#include "base/checkers.h"
#include "base/sys.h"
#include "runtime/event_queue.h"

static struct process process;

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
	driver_reset(&process.driver);
	manager_reset(&process.manager);
	/* Last, because the steps above give it their descriptors to close. */
	fabric_stop(&process.fabric, in_child);
	runtime_unlock_others(&process.runtime);
}

/* The fabric's calls to the layers above it */

HOT static void receive_packet(struct fabric_shard *shard, const struct packet *packet,
			       const struct path *from)
{
	driver_receive(&process.driver, shard, packet, from);
}

static const struct path *find_qp_path(struct fabric_shard *shard, uint32_t qpn)
{
	return driver_find_path(&process.driver, shard, qpn);
}

static void receive_multicast(const struct packet *packet, const struct path *from)
{
	driver_receive_multicast(&process.driver, packet, from);
}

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
		for (unsigned i = 0; i < process.fabric.host.nic_count; i++)
			device_announce_changes(&process.devices[i]);
		hotplug_check_soon(&process.manager);
	}
	listen_expose_all(&process.manager);
}

static void describe(struct status *status)
{
	manager_describe(&process.manager, status);
	driver_describe(&process.driver, status);
}

static bool is_idle(void)
{
	return !process.driver.qp_count && !process.manager.ids_in_use;
}

static void reset_in_place(void)
{
	reset(false);
}

static const struct fabric_ops fabric_ops = {
	.receive_packet = receive_packet,
	.find_qp_path = find_qp_path,
	.receive_multicast = receive_multicast,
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
 * Until the child has closed its copies of our sockets, it holds our ports, and hides our death
 * from our peers. So the parent keeps the main lock until this pipe closes, or the child seems
 * stopped.
 */
static int child_done[2];
static bool awaits_child;

/* A handler that forks within one of our calls, as crash reporters do, must go on to exec or exit.
 */
static _Thread_local bool is_fork_reentrant;

static void before_fork(void)
{
	is_fork_reentrant = call_is_reentrant();
	if (is_fork_reentrant)
		return;
	runtime_freeze(&process.runtime);
	awaits_child = process.runtime.loop && sys(pipe2, child_done, O_CLOEXEC) == 0;
}

static void after_fork_in_parent(void)
{
	struct timespec limit = { .tv_sec = 5 };
	int saved_errno = errno;

	if (is_fork_reentrant)
		return;
	runtime_thaw(&process.runtime, false);
	if (awaits_child) {
		sys(close, child_done[1]);
		while (sys(ppoll, &(struct pollfd){ .fd = child_done[0] }, 1L, &limit, NULL, 0L) ==
		       -EINTR)
			continue;
		sys(close, child_done[0]);
	}
	runtime_unlock(&process.runtime);
	errno = saved_errno;
}

static void after_fork_in_child(void)
{
	if (is_fork_reentrant)
		return;
	runtime_thaw(&process.runtime, true);
	reset(true);
	if (awaits_child) {
		sys(close, child_done[0]);
		sys(close, child_done[1]);
	}
	runtime_unlock(&process.runtime);
}

/* Beginning and ending */

static atomic_bool is_ready;

static void prepare(void)
{
	struct host *host = &process.fabric.host;

	runtime_init(&process.runtime);
	fabric_init(&process.fabric, &process.runtime, &fabric_ops);
	driver_init(&process.driver, &process.fabric);
	host_name_nics(host);
	for (unsigned i = 0; i < host->nic_count; i++)
		device_init(&process.devices[i], &process.driver, &host->nics[i]);
	manager_init(&process.manager, &process.fabric);
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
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
	runtime_unlock(&process.runtime);
	if (checkers_is_valgrind())
		loop_join(&process.runtime);
}

/* The two calls from which a program reaches all else */

/* Returns how many devices are present. Only those of URCM_NIC depend on what the kernel says. */
static int list_devices(struct ibv_device **list)
{
	struct host *host = &process.fabric.host;
	int count = 0, err = nic_is_default(host->nics) ? 0 : host_refresh(host);

	for (unsigned i = 0; !err && i < host->nic_count; i++) {
		struct nic *nic = &host->nics[i];

		if (nic->is_present)
			list[count++] = &process.devices[i].ibv;
		else
			nic_warn_if_missing(nic);
	}
	return err ? err : count;
}

EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct ibv_device **list = calloc(MAX_NICS + 1, sizeof(struct ibv_device *));
	int count = list ? LOCKED(&process_get()->runtime, list_devices(list)) : -ENOMEM;

	if (num_devices)
		*num_devices = MAX(count, 0);
	if (count >= 0)
		return list;
	free(list);
	errno = -count;
	return NULL;
}

int backend_open_channel(struct backend_channel **channel, int *fd)
{
	return manager_open_channel(&process_get()->manager, channel, fd);
}
