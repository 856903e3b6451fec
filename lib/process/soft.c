/* The software devices of a process. */
#include <stdlib.h>

#include "backend/user/user.h"
#include "base/tally.h"
#include "process/describe.h"
#include "process/injection.h"
#include "strict/chaos.h"
#include "strict/pins.h"
#include "verbs/calls.h"

static void init(void)
{
	strict_start();
	chaos_start();
	adapter_start(strict_has(STRICT_LIMITS));
	tally_start();
	host_name_nics();
	for (unsigned i = 0; i < host.nic_count; i++)
		device_init(&soft_devices[i], &host.nics[i]);
}

static int find_port(const union ibv_gid *gid, unsigned scope, struct device_port *port)
{
	struct nic *nic = host_nic_of(gid, scope);
	int index = nic ? host_gid_index(nic, gid, scope, false)
			: refuse(ENODEV, "no device serves %s", gid_text(gid).text);

	if (index < 0)
		return index;
	*port = (struct device_port){ -1, nic->guid, 1, index, IBV_MTU_4096 };
	if (strict_has(STRICT_PATH_MTU))
		port->max_mtu = port_active_mtu(&soft_devices[nic - host.nics]);
	return 0;
}

static void follow_host(void)
{
	for (unsigned i = 0; i < host.nic_count; i++)
		device_raise_changes(&soft_devices[i]);
}

/* In a forked child, the traffic so far is for the parent to publish. */
static void reset(bool in_child)
{
	if (in_child)
		strict_disown_pins();
	qps_stop(NULL);
	xrc_reset();
	for (unsigned i = 0; in_child && i < host.nic_count; i++)
		soft_devices[i].published = soft_devices[i].retired;
}

static bool receive(struct shard *shard, const struct packet *packet, const struct path *from)
{
	return shard == control_shard ? multicast_receive(packet, from)
				      : qps_receive(shard, packet, from);
}

static void publish_traffic(void)
{
	for (unsigned i = 0; i < host.nic_count; i++)
		device_publish_traffic(&soft_devices[i]);
}

static void describe_qps(void)
{
	publish_traffic();
	describe_objects();
}

const struct devices devices = { .init = init,
				 .find_port = find_port,
				 .follow_host = follow_host,
				 .reset = reset,
				 .receive = receive,
				 .peer_gone = xrc_peer_gone,
				 .have_qps = qps_exist,
				 .publish_traffic = publish_traffic,
				 .describe_qps = describe_qps,
				 .inject = injection_carry_out,
				 .load_paths = failover_load_qp,
				 .read_primary_path = failover_read_primary };

static void follow_migration(void *qpn)
{
	control_lock();
	failover_follow_qp((uintptr_t)qpn);
	control_unlock();
}

/* The CM needs the control lock, which cannot be taken while the QP's shard is locked. */
void process_qp_has_migrated(uint32_t qpn)
{
	postpone(follow_migration, (void *)(uintptr_t)qpn);
}

/* The call from which a program reaches all other verbs */

/* Returns how many devices are present. Only those of URCM_NIC depend on what the kernel says. */
static int list_devices(struct ibv_device **list)
{
	int count = 0, err = 0;

	/* Until the loop runs, nothing else keeps the answers to queries up to date. */
	if (!nic_is_default(host.nics))
		err = host_refresh();
	else if (!home_slot)
		host_refresh();
	for (unsigned i = 0; !err && i < host.nic_count; i++) {
		if (host.nics[i].is_present)
			list[count++] = &soft_devices[i].ibv;
		else
			nic_warn_if_missing(&host.nics[i]);
	}
	return err ? err : count;
}

EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	if (num_devices)
		*num_devices = 0;
	WATCH_CALL(ibv_get_device_list, verbs_null);
	struct ibv_device **list = calloc(MAX_NICS + 1, sizeof(struct ibv_device *));
	int count;

	process_prepare();
	count = list ? LOCKED(list_devices(list)) : -ENOMEM;
	if (num_devices && count > 0)
		*num_devices = count;
	if (count >= 0)
		return list;
	free(list);
	errno = -count;
	return NULL;
}
