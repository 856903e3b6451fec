#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

#include "backend/user/user.h"
#include "base/checkers.h"
#include "base/log.h"
#include "base/random.h"
#include "base/setting.h"
#include "base/sys.h"
#include "base/time_scale.h"
#include "carrier/backlog.h"
#include "carrier/shm/peers.h"
#include "carrier/tap/tap.h"
#include "carrier/udp/groups.h"
#include "carrier/udp/receive.h"
#include "carrier/udp/send.h"
#include "carrier/upcalls.h"
#include "host/monitor.h"
#include "process/status.h"

static atomic_bool is_prepared;

/* Guarded by the control lock. */
static bool is_started;
static uint64_t network_namespace; /* in which we started; 0 if that is unknown */

/* From the lower layers to the upper ones */

static bool receive(struct shard *shard, const struct packet *packet, const struct path *from)
{
	if (shard == control_shard && packet->dest_qpn == MAD_QPN)
		return manager_receive(packet, from);
	if (devices.receive)
		return devices.receive(shard, packet, from);
	drop_packet(DROP_NO_RECEIVER, from);
	return false;
}

static bool receive_waiting(struct shard *shard)
{
	udp_receive_inbox(shard);
	return links_receive(shard);
}

void process_peer_gone(const struct path *path)
{
	if (path->peer != PEER_OTHER_HOST)
		udp_ports_survive(path->peer);
	if (path->peer != PEER_OTHER_HOST && devices.peer_gone)
		devices.peer_gone(path->peer);
	manager_peer_gone(path);
}

bool process_is_exposed_at(const struct path *path)
{
	return udp_port_find_sender(path, ROCE_PORT) || udp_port_find_sender(path, udp_cm_port);
}

static void follow_host(struct task *task)
{
	if (host.has_changed) {
		host.has_changed = false;
		devices.follow_host();
		hotplug_check_soon();
	}
	listen_expose_all();
}

/* Starting and stopping */

static void prepare(void)
{
	for (unsigned i = 0; i <= SHARD_COUNT; i++)
		shard_init(&shards[i], i);
	polling_ops = (struct polling_ops){ receive_waiting, links_set_mask, udp_ports_poll,
					    udp_ports_stop_polling, udp_ports_set_streaming };
	carriers[CARRIER_SHM] = shm_carrier;
	carriers[CARRIER_UDP] = udp_carrier;
	carriers[CARRIER_SHM].receive = carriers[CARRIER_UDP].receive = receive;
	host.notice.run = follow_host;
	time_scale_start();
	manager_init();
	devices.init();
	atomic_exchange(&is_prepared, true);
	checkers_happens_before(&is_prepared);
}

void process_prepare(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, prepare);
	checkers_happens_after(&is_prepared);
}

/* Returns 0 if it is not known. Reading the symbolic link takes half as long as following it. */
static uint64_t current_namespace(void)
{
	char text[32] = "";

	if (readlink("/proc/thread-self/ns/net", text, sizeof(text) - 1) < 0)
		return 0;
	return strtoull(&text[strlen("net:[")], NULL, 10);
}

static bool has_moved(void)
{
	uint64_t current = network_namespace ? current_namespace() : 0;

	return current && current != network_namespace;
}

int process_check_namespace(void)
{
	if (!has_moved())
		return 0;
	log_warn("this thread has moved to another network namespace; urcm can follow only while "
		 "the process has no QPs and no bound ids");
	return -EXDEV;
}

int process_start(void)
{
	uint32_t forces_wire = false, cm_port = 0;
	int err = is_started ? 0 : random_prepare();

	assert(shard_is_locked(control_shard));
	if (is_started || err)
		return err;
	/* These two notice descriptors that the program has closed, before we reuse the numbers. */
	event_queues_renew(false);
	tap_start();
	setting_read(SETTING_CM_PORT, &cm_port);
	udp_cm_port = cm_port ?: devices.are_real ? OWN_CM_PORT : ROCE_PORT;
	setting_read(SETTING_LINK, &forces_wire);
	host.forces_wire = forces_wire;
	if (!loop_exists())
		network_namespace = current_namespace();
	err = loop_start(polling_serve) ?: monitor_start() ?: status_start() ?: peers_start();
	is_started = !err;
	return err;
}

/*
 * Forget every peer, connection and QP, without a word to anyone. A forked child does this because
 * they are its parent's. Contexts, PDs, memory regions, CQs, channels and unbound ids stay usable.
 */
static void reset(bool in_child)
{
	data_shards_lock();
	/* First of all, so that no later step takes a token from a socket of the parent's. */
	if (in_child)
		event_queues_renew(true);
	/* Next, so that no later step can send anything or change a link. */
	for_each_shard(shard) {
		backlogs_discard(shard);
		udp_discard_queue(shard);
		udp_discard_inbox(shard);
	}
	groups_close();
	udp_ports_close();
	lookup_stop();
	peers_stop();
	status_stop();
	monitor_stop();
	is_started = false;

	devices.reset(in_child);
	manager_reset();
	/* Last, because the steps above give the loop their descriptors to close. */
	for_each_shard(shard)
		polling_stop(shard, in_child);
	loop_retire(in_child);
	for (size_t i = 0; in_child && i < DROP_REASON_COUNT; i++)
		drop_counts[i] = 0;
	data_shards_unlock();
}

static bool is_idle(void)
{
	return !manager.ids_in_use && (devices.are_real || !devices.have_qps());
}

int process_enter(void)
{
	if (loop_is_broken()) {
		if (!is_idle())
			log_warn("the program has closed urcm's descriptors, which ends its "
				 "listeners, connections and QPs");
		reset(false);
	} else if (loop_exists() && is_idle() && has_moved()) {
		reset(false);
	}
	return process_start();
}

int process_enter_again(void)
{
	return is_idle() ? process_enter() : process_start();
}

/*
 * A process of this host will see our socket hang up, but other hosts have to be told. The priority
 * puts this after destructors that have none, which may still have something to send.
 */
__attribute__((destructor(101))) static void leave(void)
{
	if (!is_prepared || fork_was_unseen() || call_is_reentrant() || shards_are_stuck())
		return;
	control_lock();
	manager_leave();
	for_each_shard(shard) {
		shard_lock_too(shard);
		backlogs_flush(shard);
		udp_drain_queue(shard);
		shard_unlock_too(shard);
	}
	udp_ports_leave();
	if (devices.publish_traffic)
		devices.publish_traffic();
	control_unlock();
	if (checkers_is_valgrind())
		loop_join();
}

/* Forking */

/*
 * One process keeps everything and the other forgets it: the child, except in backend_fork(). Until
 * that one has closed its copies of our sockets, it holds our ports, and hides our death from our
 * peers. So the keeper holds the control lock until this pipe closes, or the other seems stopped.
 */
static int forgotten[2];
static bool has_pipe;
static _Thread_local bool is_frozen, is_fork_reversed;

static void await_forgetting(void)
{
	struct timespec limit = { .tv_sec = 5 };

	while (sys(ppoll, &(struct pollfd){ .fd = forgotten[0] }, 1L, &limit, NULL, 0L) == -EINTR)
		continue;
}

static void finish_fork(bool in_child, bool keeps)
{
	int saved_errno = errno;

	if (!is_frozen)
		return;
	shards_thaw(in_child);
	if (!keeps)
		reset(true);
	if (has_pipe) {
		sys(close, forgotten[1]);
		if (keeps)
			await_forgetting();
		sys(close, forgotten[0]);
	}
	control_unlock();
	errno = saved_errno;
}

/*
 * A handler that forks within one of our calls, as crash reporters do, must go on to exec or exit.
 */
ON_FORK(FORK_SHARDS)
{
	if (phase == FORK_PREPARE) {
		is_frozen = is_prepared && !call_is_reentrant();
		if (!is_frozen)
			return;
		shards_freeze();
		has_pipe = loop_exists() && sys(pipe2, forgotten, O_CLOEXEC) == 0;
	} else if (!is_fork_reversed) {
		finish_fork(phase == FORK_IN_CHILD, phase == FORK_IN_PARENT);
	}
}

int backend_pause(void)
{
	process_prepare();
	if (devices.are_real)
		return -ENOTSUP;
	if (LOCKED(loop_is_broken()))
		return -EBADF;
	loop_join();
	return 0;
}

/* A fork handler cannot tell whether the fork has succeeded, so the second half is done here. */
int backend_fork(void)
{
	int pid;

	is_fork_reversed = true;
	pid = sys_result(fork());
	is_fork_reversed = false;
	finish_fork(pid == 0, pid <= 0);
	return pid;
}

int backend_resume(void)
{
	return LOCKED(loop_resume());
}
