/*
 * What a device takes from its network interface: its port's state, MTU and GIDs, and its GUID.
 * Without URCM_NIC there is one, the default NIC, which follows the main interface and serves the
 * addresses of all. Calls hold the control lock.
 */
#pragma once

#include "host/adapter.h"
#include "host/gid_table.h"
#include "host/nic_list.h"
#include "wire/infiniband.h"

/* What has happened to a NIC, and has yet to be announced to the program. */
enum nic_change {
	NIC_GIDS_CHANGED = 1 << 0,
	NIC_STATE_CHANGED = 1 << 1,
	NIC_FAILED = 1 << 2, /* also set when it is removed */
};

/* The faults that can be injected. */
enum nic_fault {
	NIC_FAULT_PORT_DOWN, /* until NIC_FAULT_PORT_UP */
	NIC_FAULT_PORT_UP,
	NIC_FAULT_FATAL,   /* its QPs fail, and new ones work */
	NIC_FAULT_REMOVAL, /* for good */
	NIC_FAULT_ADDR_CHANGE,
};

struct nic {
	struct nic_names names;	       /* the default NIC names no interface */
	unsigned earlier_on_interface; /* how many NICs before this one name the same */
	struct interface interface;
	struct gid_table gids;
	struct subnet subnet; /* of an InfiniBand port, around the main address */
	/* 0 until the NIC first has an interface. Only an InfiniBand port's changes later. */
	__be64 guid;

	bool is_present, is_active;
	bool is_forced_out, has_warned, has_warned_of_subnet;
	/* The data path may read this without the control lock, to lose the device's packets. */
	_Atomic bool is_forced_down;

	unsigned changes; /* of enum nic_change; the owner clears it */
	/* An id that was bound when these had other values is owed an event. */
	unsigned removal_count, failover_count;
};

static inline bool nic_is_default(const struct nic *nic)
{
	return !nic->names.interface[0];
}

/* For a structure that is zero. */
void nic_init(struct nic *nic, const struct nic_names *names);

/* Warn, once, if its interface has never been seen. */
void nic_warn_if_missing(struct nic *nic);

/* Follow @interface, given the @count @addresses of the whole host. */
void nic_update(struct nic *nic, const struct interface *interface,
		const struct host_address *addresses, unsigned count);

/* The state change of host_inject(). */
void nic_inject(struct nic *nic, enum nic_fault fault);
