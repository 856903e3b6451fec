/*
 * The software driver, which is what a process's devices share, and a device. These are the calls
 * that lib/process makes. They hold the main lock unless they say otherwise.
 */
#pragma once

#include <infiniband/verbs.h>

#include "base/reserve.h"
#include "fabric/fabric.h"
#include "host/counters.h"
#include "transport/limits.h"
#include "verbs/handles.h"
#include "verbs/numbers.h"

/* The asynchronous events about one object that the program has been given. */
struct event_acks {
	_Atomic unsigned unacked;
	_Atomic unsigned latest; /* an enum ibv_event_type */
};

struct async_event {
	struct list node;
	struct ibv_async_event ibv;
	struct event_acks *acks;
};

/* One shard's QPs. It changes under both its own lock and the main one, and is read under either.
 */
struct driver_shard {
	alignas(CACHE_LINE) struct numbers qpns;
	struct list qps;
	struct table cwnds;
};

struct driver {
	struct fabric *fabric;
	struct runtime *runtime;
	struct limits limits;
	/* A QP whose paths the CM loaded has migrated. This holds that QP's shard's lock. */
	void (*qp_has_migrated)(void);

	/* These change under every shard's lock, and are read under any. */
	struct table regions;
	unsigned window_count;
	/* QPs bind and invalidate memory windows. While any exist, each QP's work takes this too.
	 */
	struct lock windows_lock;

	struct driver_shard shards[SHARD_COUNT];
	unsigned qp_count;
	struct handles handles;
	struct numbers srqns;
	struct list xrc_domains;
	bool has_warned_of_xrc;
	struct list attachments; /* of QPs to multicast groups */
	struct table attachments_by_group;

	/* Guarded by the main shard's events lock. */
	struct reserve async_reserve;
	struct async_event spare_async_events[RESERVE_COUNT];
};

struct soft_device {
	struct ibv_device ibv;
	/* Vendors' libraries look past the end, for the private part of a device of their own. */
	char zeros[256];
	struct driver *driver;
	struct list contexts;
	struct nic *nic;
	struct event_acks gid_events, other_events;
	bool has_warned_of_datagrams;
	struct counters retired;   /* the traffic of QPs that are gone */
	struct counters published; /* what has been added to the port's counters */
};

/* Both are for a structure that is zero, and open nothing. */
void driver_init(struct driver *driver, struct fabric *fabric);
void device_init(struct soft_device *device, struct driver *driver, struct nic *nic);

/* Give the device's contexts an event for each of its NIC's changes. If it failed, so do its QPs.
 */
void device_raise_changes(struct soft_device *device);

/* Add the traffic since the last call to the port's counters, if those are being kept. */
void device_publish_traffic(struct soft_device *device);
/* After driver_reset() in a forked child: the traffic so far is for the parent to publish. */
void device_forget_traffic(struct soft_device *device);

/* Stop every QP, and give up its number. The caller holds every shard's lock. */
void driver_reset(struct driver *driver);

/* These two hold only @shard's lock. */
void driver_receive(struct driver *driver, struct fabric_shard *shard, const struct packet *packet,
		    const struct path *from);
const struct path *driver_find_path(struct driver *driver, struct fabric_shard *shard,
				    uint32_t qpn);

void driver_receive_multicast(struct driver *driver, const struct packet *packet,
			      const struct path *from);
void driver_describe(struct driver *driver, struct status *status);

/* As in struct device_ops of backend/user/devices.h. */
bool driver_load_paths(struct driver *driver, uint32_t qpn, uint32_t remote_qpn,
		       const struct path *primary, const struct path *alternate,
		       bool is_peer_ready);
bool driver_read_primary_path(struct driver *driver, uint32_t qpn, struct path *path);

/* Carry out the fault that urcm inject has sent. Returns NULL, or why it cannot be done. */
const char *driver_inject(struct driver *driver, const char *text);
