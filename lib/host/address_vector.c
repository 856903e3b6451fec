#include "host/address_vector.h"

#include "base/reason.h"
#include "host/neighbour.h"
#include "wire/packet.h"

/* As on a ConnectX, only the first entry is in use. */
enum { INFINIBAND_GID_TABLE_LENGTH = 8 };

unsigned av_gid_table_length(void)
{
	return adapter_is_infiniband() ? INFINIBAND_GID_TABLE_LENGTH : GID_TABLE_LENGTH;
}

static int read_port_gid(const struct nic *nic, unsigned index, struct gid_entry *entry)
{
	if (index >= INFINIBAND_GID_TABLE_LENGTH)
		return -EINVAL;
	if (index || !nic->subnet.lid)
		return -ENODATA;
	*entry = (struct gid_entry){ port_gid_at(&nic->subnet.address) };
	return 0;
}

int av_read_gid(const struct nic *nic, unsigned index, struct gid_entry *entry)
{
	int err = adapter_is_infiniband() ? read_port_gid(nic, index, entry)
					  : gid_table_read(&nic->gids, index, entry);

	if (err == -ENODATA)
		return refuse(ENODATA, "GID index %u is an empty entry", index);
	return err ? refuse(EINVAL, "GID index %u is beyond the table's %u entries", index,
			    av_gid_table_length())
		   : 0;
}

/* The arguments say why. */
#define lead_nowhere(path, ...)                                                                    \
	(*(path) = because(PATH_TO_NOWHERE, __VA_ARGS__),                                          \
	 explain("an address vector reaches nobody"), 0)

/* Only the existence of a route is checked. The program chooses the hop limit and the MTU. */
static int choose_carrier(struct path *path)
{
	struct path route = *path;
	enum ibv_mtu mtu;
	int err;

	if (host_find(&path->remote, path->scope) >= 0 && !host.forces_wire)
		return 0;
	if (gid_is_ipv4(&path->local) != gid_is_ipv4(&path->remote))
		return refuse(EINVAL,
			      "the source GID %s and the dgid %s are of different IP versions",
			      gid_text(&path->local).text, gid_text(&path->remote).text);
	/* A group is reached through the interface of the source address, even on this host. */
	if (gid_is_multicast(&path->remote)) {
		path->peer = PEER_OTHER_HOST;
		return 0;
	}
	err = host_route(&route, &mtu);
	if (err)
		return because(err, "the kernel gives no route from %s to %s",
			       gid_text(&path->local).text, gid_text(&path->remote).text);
	path->scope = route.scope;
	path->peer = route.peer;
	return 0;
}

/* InfiniBand */

int av_check_subnet(struct nic *nic)
{
	struct gid_text address = gid_text(&nic->subnet.address);

	if (!subnet_is_alone(&nic->subnet))
		return 0;
	if (!nic->has_warned_of_subnet)
		log_warn("%s cannot reach other hosts by InfiniBand: a LID is an address's host "
			 "part, from 1 to 0xbfff, and that of %s is not; use a smaller subnet, or "
			 "urcm hosts",
			 nic->names.device, address.text);
	nic->has_warned_of_subnet = true;
	return refuse(ENETUNREACH, "the host part of %s is not a LID", address.text);
}

static int resolve_group(const struct subnet *subnet, const struct ibv_ah_attr *av,
			 struct path *path)
{
	if (!av->is_global || !lid_is_multicast(av->dlid) || av->grh.dgid.raw[0] != 0xff)
		return lead_nowhere(path, "a group needs both a multicast dlid and a GRH with its "
					  "MGID");
	path->remote = subnet_group_of(subnet, &av->grh.dgid);
	return choose_carrier(path);
}

static int resolve_lid(struct nic *nic, const struct ibv_ah_attr *av, struct path *path)
{
	const struct subnet *subnet = &nic->subnet;
	int err;

	path->local = subnet->address;
	path->scope = gid_is_link_local(&path->local) ? nic->interface.index : 0;
	path->marks = (av->sl & MARK_SL) | (av->is_global ? 0 : MARK_NO_GRH);
	if (lid_is_multicast(av->dlid) || (av->is_global && av->grh.dgid.raw[0] == 0xff))
		return resolve_group(subnet, av, path);
	err = av->dlid == subnet->lid || !lid_is_unicast(av->dlid) ? 0 : av_check_subnet(nic);
	if (err)
		return err;
	path->remote = subnet_address_of(subnet, av->dlid);
	if (gid_is_any(&path->remote) ||
	    (av->dlid != subnet->lid && host_find(&path->remote, path->scope) >= 0))
		return lead_nowhere(path, "no port of the subnet has LID %#x", av->dlid);
	if (av->is_global && subnet_lid_of_gid(subnet, &av->grh.dgid) != av->dlid)
		return lead_nowhere(path, "the port with LID %#x does not have the GID %s",
				    av->dlid, gid_text(&av->grh.dgid).text);
	if (choose_carrier(path))
		return lead_nowhere(path, "%s", reason_text());
	return 0;
}

/* Ethernet */

static int resolve_gid(const struct gid_entry *source, const struct ibv_ah_attr *av,
		       struct path *path)
{
	bool is_link_local = gid_is_link_local(&source->gid);
	int err;

	if (!av->is_global)
		return refuse(EINVAL, "is_global is 0, but an Ethernet port has no LIDs and needs "
				      "a GRH; give the program a GID index, or use urcm run "
				      "--adapter infiniband");
	if (gid_is_any(&av->grh.dgid))
		return refuse(EINVAL,
			      "the dgid is zero; the peer may have chosen an empty GID entry");
	path->local = source->gid;
	path->remote = av->grh.dgid;
	path->scope = is_link_local ? source->ifindex : 0;
	path->marks = source->is_v1 ? MARK_ROCE_V1 : 0;
	err = choose_carrier(path);
	if (!err && (source->is_v1 || is_link_local) && path->peer == PEER_OTHER_HOST &&
	    !gid_is_multicast(&path->remote) && neighbour_is_router(path))
		return lead_nowhere(path, "the GID at index %u is %s, and does not pass a router",
				    av->grh.sgid_index, source->is_v1 ? "RoCE v1" : "link-local");
	return err;
}

int av_resolve(struct nic *nic, const struct ibv_ah_attr *av, struct path *path)
{
	struct gid_entry source = { 0 };
	int err = av->is_global ? av_read_gid(nic, av->grh.sgid_index, &source) : 0;

	if (err)
		return err;
	*path = (struct path){ .peer = PEER_UNKNOWN };
	if (av->is_global) {
		path->flow_label = av->grh.flow_label;
		path->traffic_class = av->grh.traffic_class;
		path->hop_limit = av->grh.hop_limit;
	}
	return adapter_is_infiniband() ? resolve_lid(nic, av, path)
				       : resolve_gid(&source, av, path);
}

struct ibv_ah_attr av_describe(struct nic *nic, const struct path *path)
{
	int index = nic ? host_gid_index(nic, &path->local, path->scope, path->marks & MARK_ROCE_V1)
			: -ENODEV;

	if (nic && adapter_is_infiniband())
		return (struct ibv_ah_attr){ .dlid = subnet_lid_at(&nic->subnet, &path->remote),
					     .port_num = 1 };
	return (struct ibv_ah_attr){ .grh = { .dgid = path->remote,
					      .flow_label = path->flow_label,
					      .sgid_index = index < 0 ? GID_INDEX_NONE : index,
					      .hop_limit = path->hop_limit,
					      .traffic_class = path->traffic_class },
				     .is_global = 1,
				     .port_num = 1 };
}
