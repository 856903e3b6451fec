/*
 * The CM on an InfiniBand port, by the rules of Linux's cma.c. Messages still travel between IP
 * addresses, so LIDs and GIDs are translated where they come from the program or go to it.
 */
#include "backend/user/user.h"
#include "base/random.h"
#include "host/neighbour.h"
#include "wire/bytes.h"

bool infiniband_names_gid(const union address *address)
{
	return adapter_is_infiniband() && address->any.sa_family == AF_IB;
}

static bool is_wildcard(const union ibv_gid *gid)
{
	return gid_is_any(gid) || (gid_is_loopback(gid) && !gid_is_ipv4(gid));
}

/* The first port that @fits. */
static struct nic *find_port(bool (*fits)(const struct subnet *subnet, const union ibv_gid *gid),
			     const union ibv_gid *gid)
{
	host_fill();
	for (struct nic *nic = host.nics; nic < host.nics + host.nic_count; nic++)
		if (nic->is_present && nic->subnet.lid && fits(&nic->subnet, gid))
			return nic;
	return NULL;
}

static bool has_gid(const struct subnet *subnet, const union ibv_gid *gid)
{
	return subnet_lid_of_gid(subnet, gid) == subnet->lid;
}

static bool may_reach(const struct subnet *subnet, const union ibv_gid *gid)
{
	return subnet_lid_of_gid(subnet, gid);
}

static bool has_prefix(const struct subnet *subnet, const union ibv_gid *gid)
{
	return is_wildcard(gid) ||
	       gid->global.subnet_prefix == port_gid_at(&subnet->address).global.subnet_prefix;
}

int infiniband_find_local(const union address *address, union ibv_gid *ip)
{
	union ibv_gid gid = address_gid(&address->any);
	const struct nic *nic = find_port(has_gid, &gid);

	*ip = nic ? nic->subnet.address : (union ibv_gid){ 0 };
	return nic || is_wildcard(&gid)
		       ? 0
		       : refuse(ENODEV, "no port has the GID %s", gid_text(&gid).text);
}

/* A path whose LID no port can have keeps its local address, and has no remote one. */
static void lead_to_lid(struct backend_id *id, const struct nic *nic, uint16_t lid)
{
	struct path path = { .local = nic->subnet.address,
			     .remote = subnet_address_of(&nic->subnet, lid) };

	id->dlid = lid;
	id->mtu = IBV_MTU_4096;
	id->path = gid_is_any(&path.remote) || host_route(&path, &id->mtu)
			   ? (struct path){ nic->subnet.address }
			   : path;
}

/* As on Linux, whether any port has the GID is not known until the route is resolved. */
int infiniband_aim(struct backend_id *id, const union address *dst)
{
	union ibv_gid gid = address_gid(&dst->any);
	uint16_t pkey = be16toh(id->device.nic ? id->local.ib.sib_pkey : dst->ib.sib_pkey);
	int index = pkey ? adapter_find_pkey(pkey) : 0;
	struct nic *nic = id->device.nic ?: find_port(has_gid, &gid);

	if (!nic)
		nic = find_port(may_reach, &gid) ?: find_port(has_prefix, &gid);
	if (!nic)
		return refuse(ENODEV, "no port has the subnet prefix of %s", gid_text(&gid).text);
	if (index < 0)
		return refuse(ENODEV, "no port has the P_Key %#06x", pkey);
	if (is_wildcard(&gid))
		gid = port_gid_at(&nic->subnet.address);
	if (!has_gid(&nic->subnet, &gid))
		av_check_subnet(nic);
	id->pkey = adapter.pkeys[index];
	id->remote = *dst;
	address_set_gid(&id->remote, &gid, 0);
	lead_to_lid(id, nic, subnet_lid_of_gid(&nic->subnet, &gid));
	return 0;
}

/*
 * IPoIB would learn the peer's GID with its link-layer address. We take the address's host part for
 * its LID. That is right for a main address, and otherwise the peer's answer corrects it.
 */
int infiniband_find_lid(struct backend_id *id)
{
	struct nic *nic = id->device.nic;

	id->dlid = nic->subnet.lid;
	if (gid_is_multicast(&id->path.remote) || host_find(&id->path.remote, id->path.scope) >= 0)
		return 0;
	if (!host_has_on(&id->path.local, nic->interface.index) || neighbour_is_router(&id->path))
		return refuse(EHOSTUNREACH, "%s is not on the InfiniBand subnet of %s",
			      gid_text(&id->path.remote).text, nic->names.device);
	id->dlid = subnet_lid_at(&nic->subnet, &id->path.remote);
	if (!id->dlid || id->dlid == nic->subnet.lid)
		id->dlid = LID_PERMISSIVE;
	return av_check_subnet(nic);
}

void infiniband_describe_route(const struct backend_id *id, struct ibv_sa_path_rec *record)
{
	const struct subnet *subnet = &id->device.nic->subnet;
	union ibv_gid peer = subnet_address_of(subnet, id->dlid);

	record->sgid = port_gid_at(&subnet->address);
	record->dgid = port_gid_at(&peer);
	record->slid = htobe16(subnet->lid);
	record->dlid = htobe16(id->dlid);
	record->rate = IBV_RATE_100_GBPS;
}

int infiniband_follow_route(struct backend_id *id, const struct ibv_sa_path_rec *record)
{
	int index = adapter_find_pkey(be16toh(record->pkey));

	if (index < 0)
		return refuse(EINVAL, "the port has no P_Key %#06x", be16toh(record->pkey));
	id->pkey = adapter.pkeys[index];
	if (be16toh(record->dlid) != id->dlid)
		lead_to_lid(id, id->device.nic, be16toh(record->dlid));
	return 0;
}

void infiniband_learn_lid(struct backend_id *id, uint16_t lid)
{
	if (!adapter_is_infiniband() || lid == id->dlid)
		return;
	id->dlid = lid;
	infiniband_describe_route(id, &id->record);
}

struct ibv_ah_attr infiniband_ah_attr(const struct ibv_sa_path_rec *record)
{
	struct ibv_ah_attr av = { .dlid = be16toh(record->dlid),
				  .sl = record->sl,
				  .static_rate = record->rate,
				  .is_global = record->hop_limit > 0,
				  .port_num = 1 };

	if (av.is_global)
		av.grh = (struct ibv_global_route){ record->dgid, be32toh(record->flow_label), 0,
						    record->hop_limit, record->traffic_class };
	return av;
}

/* For a wildcard the subnet administrator would make a new group, with this signature. */
union ibv_gid infiniband_mgid(const struct backend_id *id, const struct sockaddr *address)
{
	union ibv_gid gid = address_gid(address);

	if (gid_is_any(&gid))
		return (union ibv_gid){ .global = { htobe64(UINT64_C(0xff12a01bfe800000)),
						    random_u64() } };
	if (address->sa_family == AF_IB || (get_be(gid.raw, 4) & 0xfff0ffff) == 0xff10a01b)
		return gid;
	return group_mgid(&gid, id->pkey, id->space == RDMA_PS_UDP);
}
