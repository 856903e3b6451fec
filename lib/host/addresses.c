#include "host/addresses.h"

#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "host/route.h"

struct host host;

/* Reading */

void host_name_nics(void)
{
	/* Too large for a small stack. A process names its NICs only once. */
	static struct nic_list list;
	const char *text = getenv("URCM_NIC"), *item;
	const char *reason = text && *text ? nic_list_read(&list, text, &item) : NULL;

	if (reason)
		log_line("ignoring URCM_NIC, at '%.*s': %s", (int)strcspn(item, ","), item, reason);
	if (reason || !list.count) {
		list.count = 1;
		list.entries[0] = (struct nic_names){ .device = "urcm0" };
	}
	host.nic_count = list.count;
	for (unsigned i = 0; i < list.count; i++) {
		nic_init(&host.nics[i], &list.entries[i]);
		for (unsigned earlier = 0; earlier < i; earlier++)
			host.nics[i].earlier_on_interface += strcmp(list.entries[earlier].interface,
								    list.entries[i].interface) == 0;
	}
}

/* The default NIC keeps its interface until that is deleted, unless it is lo. */
static struct interface interface_for(const struct nic *nic, const struct snapshot *snapshot)
{
	struct interface current, best;

	if (!nic_is_default(nic))
		return snapshot_interface(snapshot, nic->names.interface);
	current = snapshot_interface(snapshot, nic->interface.name);
	if (current.index && current.index == nic->interface.index && !current.is_loopback)
		return current;
	best = snapshot_main_interface(snapshot);
	return best.index ? best : current;
}

static void update_table(const struct snapshot *snapshot, const char *first)
{
	/* Too large for a small stack. The control lock guards it. */
	static struct host_address found[HOST_MAX_ADDRESSES];
	unsigned count = snapshot_addresses(snapshot, first, found);

	host.has_changed |= count != host.address_count;
	for (unsigned i = 0; i < count; i++) {
		host.has_changed |= !gid_equal(&found[i].gid, &host.table[i].gid) ||
				    found[i].ifindex != host.table[i].ifindex;
		host.table[i] = found[i];
	}
	host.address_count = count;
}

int host_refresh(void)
{
	struct interface interfaces[MAX_NICS] = { 0 };
	struct snapshot snapshot;
	int err = snapshot_take(&snapshot);

	if (err)
		return err;
	for (unsigned i = 0; i < host.nic_count; i++)
		interfaces[i] = interface_for(&host.nics[i], &snapshot);
	update_table(&snapshot, interfaces[0].name);
	snapshot_free(&snapshot);
	for (unsigned i = 0; i < host.nic_count; i++) {
		nic_update(&host.nics[i], &interfaces[i], host.table, host.address_count);
		host.has_changed |= host.nics[i].changes != 0;
	}
	host.is_filled = true;
	shard_defer(control_shard, &host.notice);
	return 0;
}

void host_fill(void)
{
	if (!host.is_filled)
		host_refresh();
}

void host_inject(struct nic *nic, enum nic_fault fault)
{
	host_fill();
	nic_inject(nic, fault);
	host.has_changed = true;
	shard_defer(control_shard, &host.notice);
}

/* Looking up */

const struct host_address *host_address_at(unsigned index)
{
	host_fill();
	return index < host.address_count ? &host.table[index] : NULL;
}

/* An @ifindex of 0 matches any interface. */
static int search(const union ibv_gid *gid, unsigned ifindex)
{
	union ibv_gid wanted = gid_is_ipv4(gid) && gid_is_loopback(gid)
				       ? gid_from_ipv4(&(uint32_t){ htonl(INADDR_LOOPBACK) })
				       : *gid;

	host_fill();
	for (unsigned i = 0; i < host.address_count; i++)
		if ((gid_equal(&host.table[i].gid, &wanted) ||
		     gid_equal(&host.table[i].gid, gid)) &&
		    (!ifindex || host.table[i].ifindex == ifindex))
			return (int)i;
	return -EADDRNOTAVAIL;
}

int host_find(const union ibv_gid *gid, unsigned scope)
{
	return search(gid, gid_is_link_local(gid) ? scope : 0);
}

int host_adopt(const union ibv_gid *gid, unsigned scope)
{
	int err, index = host_find(gid, scope);

	if (index >= 0)
		return index;
	err = host_refresh();
	return err ? err : host_find(gid, scope);
}

bool host_has_on(const union ibv_gid *gid, unsigned ifindex)
{
	return ifindex && search(gid, ifindex) >= 0;
}

static bool is_on_nic(const struct nic *nic, const union ibv_gid *gid, unsigned scope)
{
	return host_has_on(gid, nic->interface.index) &&
	       (!scope || !gid_is_link_local(gid) || scope == nic->interface.index);
}

struct nic *host_nic_of(const union ibv_gid *gid, unsigned scope)
{
	struct nic *first = NULL;

	host_fill();
	for (struct nic *nic = host.nics; nic < host.nics + host.nic_count; nic++) {
		if (!nic->is_present)
			continue;
		if (nic_is_default(nic) || is_on_nic(nic, gid, scope))
			return nic;
		if (!first)
			first = nic;
	}
	return gid_is_loopback(gid) ? first : NULL;
}

union ibv_gid host_port_address(const union ibv_gid *gid, unsigned scope)
{
	const struct nic *nic = adapter_is_infiniband() ? host_nic_of(gid, scope) : NULL;

	return nic ? nic->subnet.address : *gid;
}

int host_gid_index(struct nic *nic, const union ibv_gid *gid, unsigned scope, bool is_v1)
{
	int index = host_find(gid, scope);
	struct gid_entry entry = { *gid, .is_v1 = is_v1 };

	if (index < 0 || adapter_is_infiniband())
		return MIN(index, 0);
	entry.ifindex =
		is_on_nic(nic, gid, scope) ? nic->interface.index : host.table[index].ifindex;
	return gid_table_index(&nic->gids, &entry);
}

/* Routes */

/* Like Linux, take a link-local address without a scope to be on the first link that fits. */
static unsigned guess_scope(const union ibv_gid *gid)
{
	int index = host_find(gid, 0);

	for (unsigned i = 0; index < 0 && i < host.address_count; i++)
		if (gid_is_link_local(&host.table[i].gid))
			index = (int)i;
	return index < 0 ? 0 : host.table[index].ifindex;
}

/* A route to one of our own addresses changes only with them, and so is remembered. */
static int find_route(struct path *path, enum ibv_mtu *mtu)
{
	int err, index = host_find(&path->remote, path->scope);
	struct host_address *own = index < 0 ? NULL : &host.table[index];
	bool chooses_source = gid_is_any(&path->local);
	struct route route;

	if (own && own->route_hop_limit &&
	    (chooses_source || gid_equal(&path->local, &own->route_source))) {
		path->local = own->route_source;
		path->hop_limit = own->route_hop_limit;
		return 0;
	}
	err = route_find(path, &route);
	if (err)
		return err;
	path->local = route.source;
	path->hop_limit = route.hop_limit;
	*mtu = mtu_within((int)route.mtu_bytes);
	if (own && chooses_source) {
		own->route_source = route.source;
		own->route_hop_limit = route.hop_limit;
	}
	return 0;
}

int host_route(struct path *path, enum ibv_mtu *mtu)
{
	int index;

	if (!path->scope && gid_needs_scope(&path->remote))
		path->scope = guess_scope(&path->remote);
	index = find_route(path, mtu);
	if (!index)
		index = host_adopt(&path->local, path->scope);
	if (index < 0)
		return index;

	index = host_find(&path->remote, path->scope);
	path->peer = index < 0 || host.forces_wire ? PEER_OTHER_HOST : PEER_UNKNOWN;
	/* The route to our own address is through lo, but Linux takes the interface's MTU. */
	if (index >= 0)
		*mtu = host.table[index].mtu;
	/*
	 * The kernel fragments those of an InfiniBand port's packets that the route cannot carry.
	 */
	if (adapter_is_infiniband())
		*mtu = IBV_MTU_4096;
	return 0;
}
