#include "host/nic.h"

#include <libdeflate.h>

#include "base/log.h"

void nic_init(struct nic *nic, const struct nic_names *names)
{
	nic->names = *names;
	nic->is_present = nic_is_default(nic);
}

void nic_warn_if_missing(struct nic *nic)
{
	if (nic->guid || nic->has_warned)
		return;
	log_warn("there is no device %s, because there is no interface %s", nic->names.device,
		 nic->names.interface);
	nic->has_warned = true;
}

/* The same in every process of a host, and likely to differ between hosts and between devices. */
static __be64 make_guid(const struct nic *nic)
{
	static const struct ether_addr no_mac;
	const struct ether_addr *mac = &nic->interface.mac;
	uint32_t hash = libdeflate_crc32(0, nic->names.device, strlen(nic->names.device));

	if (memcmp(mac, &no_mac, sizeof(no_mac)) != 0)
		hash = libdeflate_crc32(hash, mac, sizeof(*mac));
	else
		hash = libdeflate_crc32(hash, &nic->gids.main.gid, sizeof(union ibv_gid));
	return htobe64((uint64_t)NIC_VENDOR_ID << 40 | hash);
}

static bool lists(const struct nic *nic, const struct host_address *address)
{
	return address->ifindex == nic->interface.index ||
	       (nic_is_default(nic) && address->is_external && adapter.kind == ADAPTER_PLAIN);
}

static void update_gids(struct nic *nic, const struct host_address *addresses, unsigned count)
{
	/* Too large for a small stack. The control lock guards it. */
	static struct gid_entry entries[GID_TABLE_LENGTH];
	unsigned listed = 0;

	for (unsigned i = 0; i < count && listed < GID_TABLE_LENGTH; i++)
		if (lists(nic, &addresses[i]))
			entries[listed++] =
				(struct gid_entry){ addresses[i].gid, addresses[i].ifindex };
	if (gid_table_update(&nic->gids, entries, listed, &nic->interface))
		nic->changes |= NIC_GIDS_CHANGED;
}

/* The devices of one interface share its port's LID and GID, and differ only in this GUID. */
static void update_subnet(struct nic *nic, const struct host_address *addresses, unsigned count)
{
	for (const struct host_address *address = addresses; address < addresses + count;
	     address++) {
		if (address->ifindex != nic->gids.main.ifindex ||
		    !gid_equal(&address->gid, &nic->gids.main.gid))
			continue;
		nic->subnet = subnet_around(&address->gid, address->host_bits);
		nic->guid = port_gid_at(&address->gid).global.interface_id |
			    htobe64((uint64_t)nic->earlier_on_interface << 32);
	}
}

static void update_state(struct nic *nic)
{
	bool is_present = !nic->is_forced_out && (nic_is_default(nic) || nic->interface.index);
	bool is_active = is_present && nic->interface.has_carrier && !nic->is_forced_down &&
			 (nic->gids.main.ifindex || !adapter_is_infiniband());

	/* A second change undoes one that has not been announced. */
	if (is_active != nic->is_active)
		nic->changes ^= NIC_STATE_CHANGED;
	if (nic->is_present && !is_present) {
		nic->changes |= NIC_FAILED;
		nic->removal_count++;
	}
	nic->is_present = is_present;
	nic->is_active = is_active;
}

void nic_update(struct nic *nic, const struct interface *interface,
		const struct host_address *addresses, unsigned count)
{
	/* Another interface of the same name means that ours was deleted. */
	if (!nic_is_default(nic) && nic->interface.index != interface->index) {
		nic->interface = (struct interface){ 0 };
		update_state(nic);
	}
	nic->interface = *interface;
	update_gids(nic, addresses, count);
	if (adapter_is_infiniband())
		update_subnet(nic, addresses, count);
	update_state(nic);
	if (!nic->guid && nic->is_present)
		nic->guid = make_guid(nic);
}

void nic_inject(struct nic *nic, enum nic_fault fault)
{
	switch (fault) {
	case NIC_FAULT_PORT_DOWN:
	case NIC_FAULT_PORT_UP:
		nic->is_forced_down = fault == NIC_FAULT_PORT_DOWN;
		break;
	case NIC_FAULT_FATAL:
		nic->changes |= NIC_FAILED;
		break;
	case NIC_FAULT_REMOVAL:
		nic->is_forced_out = true;
		break;
	case NIC_FAULT_ADDR_CHANGE:
		nic->failover_count++;
		break;
	}
	update_state(nic);
}
