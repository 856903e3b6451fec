/* The software devices of a process. */
#include <stdlib.h>

#include "base/reason.h"
#include "process/process.h"
#include "verbs/driver.h"

static struct process *process;
static struct driver driver;
static struct soft_device devices[MAX_NICS]; /* one for each of the host's NICs */

/* What the backend asks */

static int find_port(const union ibv_gid *gid, unsigned scope, struct device_port *port)
{
	struct host *host = &process->fabric.host;
	struct nic *nic = host_nic_of(host, gid, scope);
	int index = nic ? host_gid_index(host, nic, gid, scope)
			: refuse(ENODEV, "no device serves %s", gid_text(gid).text);

	if (index < 0)
		return index;
	*port = (struct device_port){ -1, nic->guid, 1, index, IBV_MTU_4096 };
	return 0;
}

static bool load_paths(const struct qp_paths *paths)
{
	return driver_load_paths(&driver, paths->qpn, paths->remote_qpn, &paths->primary,
				 &paths->alternate, paths->is_peer_ready);
}

static bool read_primary_path(uint32_t qpn, struct path *path)
{
	return driver_read_primary_path(&driver, qpn, path);
}

/* Migrations. A cut link moves many QPs at once, and one pass over the ids serves them all. */

static atomic_bool has_migrations;

static void follow_migrations(void *unused)
{
	runtime_lock(&process->runtime);
	if (atomic_exchange(&has_migrations, false))
		failover_follow_qps(&process->manager);
	runtime_unlock(&process->runtime);
}

/* The CM needs the main lock, which cannot be taken while the QP's shard is locked. */
static void qp_has_migrated(void)
{
	atomic_exchange(&has_migrations, true);
	postpone(follow_migrations, NULL);
}

static const char *inject(const char *text)
{
	return driver_inject(&driver, text);
}

/* What process.c asks */

const struct device_ops *devices_init(struct process *owner)
{
	static const struct device_ops ops = { false, find_port, load_paths, read_primary_path };
	struct host *host = &owner->fabric.host;

	process = owner;
	driver_init(&driver, &owner->fabric);
	driver.qp_has_migrated = qp_has_migrated;
	owner->fabric.status.inject = inject;
	host_name_nics(host);
	for (unsigned i = 0; i < host->nic_count; i++)
		device_init(&devices[i], &driver, &host->nics[i]);
	return &ops;
}

void devices_reset(bool in_child)
{
	driver_reset(&driver);
	for (unsigned i = 0; in_child && i < process->fabric.host.nic_count; i++)
		device_forget_traffic(&devices[i]);
}

static void publish_traffic(void)
{
	for (unsigned i = 0; i < process->fabric.host.nic_count; i++)
		device_publish_traffic(&devices[i]);
}

void devices_leave(void)
{
	publish_traffic();
}

void devices_raise_changes(void)
{
	for (unsigned i = 0; i < process->fabric.host.nic_count; i++)
		device_raise_changes(&devices[i]);
}

void devices_describe(struct status *status)
{
	publish_traffic();
	driver_describe(&driver, status);
}

bool devices_are_idle(void)
{
	return !driver.qp_count;
}

HOT void devices_receive_packet(struct fabric_shard *shard, const struct packet *packet,
				const struct path *from)
{
	driver_receive(&driver, shard, packet, from);
}

const struct path *devices_find_qp_path(struct fabric_shard *shard, uint32_t qpn)
{
	return driver_find_path(&driver, shard, qpn);
}

void devices_receive_multicast(const struct packet *packet, const struct path *from)
{
	driver_receive_multicast(&driver, packet, from);
}

/* The call from which a program reaches all other verbs */

/* Returns how many devices are present. Only those of URCM_NIC depend on what the kernel says. */
static int list_devices(struct ibv_device **list)
{
	struct host *host = &process->fabric.host;
	int count = 0, err = 0;

	/* Until the loop runs, nothing else keeps the answers to queries up to date. */
	if (!nic_is_default(host->nics))
		err = host_refresh(host);
	else if (!process->fabric.is_started)
		host_refresh(host);
	for (unsigned i = 0; !err && i < host->nic_count; i++) {
		struct nic *nic = &host->nics[i];

		if (nic->is_present)
			list[count++] = &devices[i].ibv;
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
