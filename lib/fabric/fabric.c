/* Starting and stopping the fabric. */
#include "fabric/fabric.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/random.h"
#include "base/setting.h"
#include "fabric/delay.h"
#include "fabric/receive.h"
#include "host/monitor.h"
#include "runtime/event_queue.h"

static void addresses_read(struct task *task)
{
	struct fabric *fabric = container_of(task, struct fabric, host.notice);
	bool have_changed = fabric->host.has_changed;

	fabric->host.has_changed = false;
	fabric->ops->addresses_read(have_changed);
}

static void describe(struct status *status)
{
	const struct fabric *fabric = container_of(status, struct fabric, status);
	struct status_record process = { STATUS_PROCESS };

	for (size_t i = 0; i < DROP_REASON_COUNT; i++)
		process.drops[i] = fabric->drops.counts[i];
	status_put(status, &process, "");
	fabric->ops->describe(status);
}

static struct fabric_shard *prepare_shard(struct fabric *fabric, struct shard *shard)
{
	struct fabric_shard *ours = shard->owner;

	if (!ours->shard) {
		ours->shard = shard;
		ours->fabric = fabric;
		peers_init(&ours->peers, shard, &receive_peers_ops);
		udp_queue_init(&ours->udp, shard);
	}
	return ours;
}

void fabric_init(struct fabric *fabric, struct runtime *runtime, const struct fabric_ops *ops)
{
	struct shard *main_shard = runtime_main(runtime);

	fabric->runtime = runtime;
	fabric->ops = ops;
	for (unsigned i = 0; i < SHARD_COUNT; i++) {
		runtime->shards[i].ops = &receive_shard_ops;
		runtime->shards[i].owner = &fabric->shards[i];
		list_init(&fabric->shards[i].delay_lines);
	}
	fabric->host.shard = main_shard;
	fabric->host.notice.run = addresses_read;
	fabric->receiver.ops = &receive_udp_ops;
	fabric->receiver.drops = &fabric->drops;
	fabric->status.describe = describe;
	prepare_shard(fabric, main_shard);
	udp_ports_init(&fabric->ports, &fabric_main(fabric)->peers, &fabric->receiver,
		       &fabric->host);
	udp_ports_init(&fabric->own_cm_ports, &fabric_main(fabric)->peers, &fabric->receiver,
		       &fabric->host);
	fabric->cm_ports = &fabric->ports;
	fabric->default_cm_port = ROCE_PORT;
	groups_init(&fabric->groups, main_shard, &fabric->receiver, &fabric->host);
}

/* Shards */

struct fabric_shard *fabric_choose_shard(struct fabric *fabric, unsigned index)
{
	if (fabric->capture.id || fabric->faults.are_on)
		return fabric_main(fabric);
	return prepare_shard(fabric, runtime_choose_shard(fabric->runtime, index));
}

int fabric_claim_slot(struct fabric_shard *shard)
{
	struct fabric *fabric = shard->fabric;
	struct peers *peers = &shard->peers;
	int err = polling_start(shard->shard);

	assert(runtime_is_locked(fabric->runtime) && shard_is_locked(shard->shard));
	peers->capture_id = fabric->capture.id;
	if (!err)
		err = peers_claim_slot(peers);
	if (!err)
		fabric->slot_owners[peers_slot(peers, peers->slot_count - 1)] = shard;
	return err;
}

/* Starting */

/* Returns 0 if it is not known. Reading the link takes half as long as following it. */
static uint64_t current_namespace(void)
{
	char text[32] = "";

	if (readlink("/proc/thread-self/ns/net", text, sizeof(text) - 1) < 0)
		return 0;
	return strtoull(&text[strlen("net:[")], NULL, 10);
}

static bool has_moved(const struct fabric *fabric)
{
	uint64_t current = fabric->network_namespace ? current_namespace() : 0;

	return current && current != fabric->network_namespace;
}

int fabric_check_namespace(const struct fabric *fabric)
{
	if (!has_moved(fabric))
		return 0;
	log_warn("this thread has moved to another network namespace; urcm can follow only while "
		 "the process has no QPs and no bound ids");
	return -EXDEV;
}

static int start_services(struct fabric *fabric)
{
	int err = loop_start(fabric->runtime);

	if (!err)
		err = monitor_start(&fabric->host);
	if (!err)
		err = status_start(&fabric->status, runtime_main(fabric->runtime));
	return err ? err : fabric_claim_slot(fabric_main(fabric));
}

static void choose_cm_port(struct fabric *fabric)
{
	uint32_t number = 0;

	setting_read(SETTING_CM_PORT, &number);
	fabric->own_cm_ports.number = number ? number : fabric->default_cm_port;
	fabric->cm_ports =
		fabric->own_cm_ports.number == ROCE_PORT ? &fabric->ports : &fabric->own_cm_ports;
}

int fabric_start(struct fabric *fabric)
{
	uint32_t forces_wire = false;
	int err;

	assert(runtime_is_locked(fabric->runtime));
	if (fabric->is_started)
		return 0;
	err = random_prepare();
	if (err)
		return err;
	/* These two notice descriptors that the program has closed, before we reuse the numbers. */
	event_queues_renew(fabric->runtime, false);
	capture_start(&fabric->capture);
	faults_start(&fabric->faults);
	choose_cm_port(fabric);
	setting_read(SETTING_LINK, &forces_wire);
	fabric->host.forces_wire = forces_wire;
	if (!fabric->runtime->loop)
		fabric->network_namespace = current_namespace();
	err = start_services(fabric);
	fabric->is_started = !err;
	return err;
}

int fabric_enter(struct fabric *fabric)
{
	if (loop_is_broken(fabric->runtime)) {
		if (!fabric->ops->is_idle())
			log_warn("the program has closed urcm's descriptors, which ends its "
				 "listeners, connections and QPs");
		fabric->ops->reset();
	} else if (fabric->runtime->loop && fabric->ops->is_idle() && has_moved(fabric)) {
		fabric->ops->reset();
	}
	return fabric_start(fabric);
}

int fabric_enter_again(struct fabric *fabric)
{
	return fabric->ops->is_idle() ? fabric_enter(fabric) : fabric_start(fabric);
}

static int open_port(const struct fabric *fabric, struct udp_ports *ports, const struct path *at)
{
	int err = udp_ports_find_sender(ports, at) ? 0 : fabric_check_namespace(fabric);

	return err ? err : udp_ports_open(ports, at);
}

int fabric_expose(struct fabric *fabric, const struct path *at)
{
	int err = fabric_start(fabric);

	return err ? err : open_port(fabric, &fabric->ports, at);
}

int fabric_expose_cm(struct fabric *fabric, const struct path *at)
{
	int err = fabric_start(fabric);

	return err ? err : open_port(fabric, fabric->cm_ports, at);
}

int fabric_join(struct fabric *fabric, const union ibv_gid *gid, unsigned ifindex,
		struct membership **membership)
{
	int err = fabric_start(fabric);

	return err ? err : group_join(&fabric->groups, gid, ifindex, membership);
}

bool fabric_loses_mad(struct fabric *fabric, const struct path *path, const uint8_t mad[MAD_SIZE])
{
	const struct nic *nic = fabric->has_downed_port
					? host_nic_of(&fabric->host, &path->local, path->scope)
					: NULL;

	return (nic && nic->is_forced_down) || faults_drop_mad(&fabric->faults, mad);
}

/* Stopping */

void fabric_disconnect(struct fabric *fabric)
{
	delay_discard(fabric);
	groups_close(&fabric->groups);
	udp_ports_close(&fabric->ports);
	udp_ports_close(&fabric->own_cm_ports);
	for (struct fabric_shard *shard = fabric->shards; shard < fabric->shards + SHARD_COUNT;
	     shard++) {
		if (!shard->shard)
			continue;
		for (unsigned i = 0; i < shard->peers.slot_count; i++)
			fabric->slot_owners[peers_slot(&shard->peers, i)] = NULL;
		peers_stop(&shard->peers);
		udp_queue_clear(&shard->udp);
		shard->wire_polls_left = 0;
	}
	status_stop(&fabric->status);
	monitor_stop(&fabric->host);
	fabric->is_started = false;
}

void fabric_stop(struct fabric *fabric, bool in_child)
{
	for (unsigned i = 0; i < SHARD_COUNT; i++)
		if (fabric->shards[i].shard)
			polling_stop(fabric->shards[i].shard, in_child);
	loop_retire(fabric->runtime, in_child);
	if (in_child)
		fabric->drops = (struct drops){ 0 };
}

void fabric_leave(struct fabric *fabric)
{
	delay_flush(fabric);
	carrier_drain_wire(fabric);
	udp_ports_leave(&fabric->ports);
	udp_ports_leave(&fabric->own_cm_ports);
}
