/*
 * Real devices under our own CM. Their QPs belong to the system's libibverbs, so all that we need
 * of them is which device, port and GID index serve an address.
 */
#include <stdlib.h>

#include "backend/user/devices.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/reason.h"
#include "host/addresses.h"

/* Nothing tells us of a new GID or device, so what we have read is trusted only this long. */
#define FRESH_NS NS_PER_S

enum { MAX_GIDS_PER_DEVICE = 1024 };

struct known_gid {
	union ibv_gid gid;
	unsigned ifindex;
	struct device_port port;
};

static struct known_gid *known;
static size_t known_count;
static uint64_t read_ns;
static bool has_other_link_layer, has_warned;

static int remember(struct ibv_context *context, const struct ibv_gid_entry *entry)
{
	struct ibv_port_attr port;
	struct known_gid *more;
	int err = ibv_query_port(context, entry->port_num, &port);

	if (err)
		return -err;
	more = reallocarray(known, known_count + 1, sizeof(*known));
	if (!more)
		return -ENOMEM;
	known = more;
	known[known_count++] =
		(struct known_gid){ entry->gid,
				    entry->ndev_ifindex,
				    { ibv_get_device_index(context->device),
				      ibv_get_device_guid(context->device), entry->port_num,
				      entry->gid_index, port.active_mtu } };
	return 0;
}

static int read_gids(struct ibv_context *context)
{
	struct ibv_gid_entry *entries = calloc(MAX_GIDS_PER_DEVICE, sizeof(*entries));
	ssize_t count =
		entries ? ibv_query_gid_table(context, entries, MAX_GIDS_PER_DEVICE, 0) : -ENOMEM;
	int err = (int)MIN(count, 0);

	for (ssize_t i = 0; !err && i < count; i++) {
		has_other_link_layer |= entries[i].gid_type == IBV_GID_TYPE_IB;
		/* An address vector has only 8 bits for the index. */
		if (entries[i].gid_type == IBV_GID_TYPE_ROCE_V2 &&
		    entries[i].gid_index <= UINT8_MAX)
			err = remember(context, &entries[i]);
	}
	free(entries);
	return err;
}

/* The device is closed again, because some drivers cannot remove one that is open. */
static void read_device(struct ibv_device *device)
{
	struct ibv_context *context = ibv_open_device(device);
	int err = context ? read_gids(context) : -errno;

	if (context)
		ibv_close_device(context);
	if (err && !has_warned) {
		log_warn("cannot read the GID table of %s: %s%s", device->name, error_text(err),
			 err == -EOPNOTSUPP ? "; --cm user needs rdma-core 32 or later" : "");
		has_warned = true;
	}
}

/* libibverbs has cancellation points, and we hold the control lock. */
static void read_devices(void)
{
	struct ibv_device **list;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	known_count = 0;
	list = ibv_get_device_list(NULL);
	for (struct ibv_device **device = list; device && *device; device++)
		read_device(*device);
	if (list)
		ibv_free_device_list(list);
	read_ns = clock_now_ns();
	pthread_setcancelstate(cancel_state, NULL);
}

static bool search(const union ibv_gid *gid, unsigned scope, struct device_port *port)
{
	for (size_t i = 0; i < known_count; i++) {
		if (gid_equal(&known[i].gid, gid) &&
		    (!scope || !gid_is_link_local(gid) || known[i].ifindex == scope)) {
			*port = known[i].port;
			return true;
		}
	}
	return false;
}

static int find_port(const union ibv_gid *gid, unsigned scope, struct device_port *port)
{
	if (gid_is_loopback(gid))
		return refuse(ENODEV, "no real device serves a loopback address");
	if (clock_now_ns() - read_ns < FRESH_NS && search(gid, scope, port))
		return 0;
	read_devices();
	if (search(gid, scope, port))
		return 0;
	if (has_other_link_layer && !has_warned) {
		log_warn("%s is on no RoCE v2 port; InfiniBand and iWARP devices need the kernel's "
			 "CM",
			 gid_text(gid).text);
		has_warned = true;
	}
	return refuse(ENODEV, "no device has %s as a RoCE v2 GID", gid_text(gid).text);
}

/* The host keeps its one default NIC, which stands for every real device. */
static void init(void)
{
	host.nic_count = 1;
	nic_init(&host.nics[0], &(struct nic_names){ .device = "real" });
}

static void follow_host(void)
{
	host.nics[0].changes = 0;
	known_count = 0;
}

static void reset(bool in_child)
{
	known_count = 0;
}

const struct devices devices = { true, init, find_port, follow_host, reset };
