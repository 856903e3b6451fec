/* A software device, and what lib/process asks of all of them. Calls hold the control lock. */
#pragma once

#include <infiniband/verbs.h>

#include "carrier/carrier.h"
#include "host/addresses.h"
#include "host/counters.h"

/* The asynchronous events about one object that the program has been given. */
struct event_acks {
	_Atomic unsigned unacked;
	_Atomic unsigned latest; /* an enum ibv_event_type */
};

struct soft_device {
	struct ibv_device ibv;
	/* Vendors' libraries look past the end, for the private part of a device of their own. */
	char zeros[256];
	struct list contexts;
	struct nic *nic;
	struct event_acks gid_events, other_events;
	bool has_warned_of_datagrams;
	struct counters retired;   /* the traffic of QPs that are gone */
	struct counters published; /* what has been added to the port's counters */
};

/* One for each of the host's NICs. */
extern struct soft_device soft_devices[MAX_NICS];

/* @device must be zeroed. This opens nothing, and needs no lock. */
void device_init(struct soft_device *device, struct nic *nic);

/* Give the device's contexts an event for each change of its NIC. If that failed, so do its QPs. */
void device_raise_changes(struct soft_device *device);

/* Add the traffic since the last call to the port's counters, if those are being kept. */
void device_publish_traffic(struct soft_device *device);

/* Stop the QPs of a context that is closing, or all for NULL. This holds every shard's lock. */
void qps_stop(const struct ibv_context *context);
bool qps_exist(void);

/*
 * Forget the XRC domains and targets that we share: with anyone, or with a process that has died.
 */
void xrc_reset(void);
void xrc_peer_gone(uint16_t slot);

/* As the receive function of struct carrier: the first for a data shard, the second for groups. */
bool qps_receive(struct shard *shard, const struct packet *packet, const struct path *from);
bool multicast_receive(const struct packet *packet, const struct path *from);

/* As in struct devices of backend/user/devices.h. */
bool failover_load_qp(uint32_t qpn, uint32_t remote_qpn, const struct path *primary,
		      const struct path *alternate, bool is_peer_ready);
bool failover_read_primary(uint32_t qpn, struct path *path);

/* A QP whose paths the CM loaded has migrated. lib/process defines this. Holds the QP's lock. */
void process_qp_has_migrated(uint32_t qpn);
