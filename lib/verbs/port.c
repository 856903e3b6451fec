/* The device's one port, and its tables of GIDs and P_Keys. */
#include <rdma/rdma_cma.h>

#include "carrier/udp/port.h"
#include "verbs/calls.h"

enum {
	WIDTH_4X = 2,
	SPEED_25_GBPS = 32,
	PORT_SPEED_100_MBPS = 4 * 250, /* the product of those two */
	PHYSICAL_POLLING = 2,
	PHYSICAL_DISABLED = 3,
	PHYSICAL_LINK_UP = 5,
	SUBNET_TIMEOUT = 18, /* OpenSM's default */
};

/* libibverbs exports this one to its own tools, and declares it in no public header. */
int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index, int *type);

struct nic *port_nic(struct soft_device *device)
{
	host_fill();
	return device->nic;
}

int port_check_number(unsigned port_num)
{
	return port_num == DEVICE_PORT
		       ? 0
		       : refuse(EINVAL, "port_num is %u, and the only port is 1", port_num);
}

int port_check_present(const struct nic *nic)
{
	return nic->is_present ? 0 : refuse(ENODEV, "%s has been removed", nic->names.device);
}

enum ibv_mtu port_active_mtu(struct soft_device *device)
{
	const struct interface *interface = &port_nic(device)->interface;

	return interface->index && !adapter_is_infiniband() ? interface->mtu : IBV_MTU_4096;
}

static int expose(struct soft_device *device, const struct host_address *address)
{
	struct path at = { .local = address->gid, .scope = host_scope(address) };
	int err = udp_port_open(&at, ROCE_PORT);

	/* An IPv6 address is not available while it is being checked for duplicates. */
	if (!err || err == -EADDRNOTAVAIL || err == -ERESTART)
		return err == -ERESTART ? err : 0;
	if (!device->has_warned_of_datagrams)
		log_warn("UD QPs are local only at %s: cannot open UDP port 4791 (%s)",
			 gid_text(&at.local).text, error_text(err));
	device->has_warned_of_datagrams = true;
	return 0;
}

/*
 * A UD QP may receive from any host before it has sent anything, so the UDP port is opened for it
 * now. For a QP with the CM's Q_Key, its id's listen or connect opens the port instead.
 */
int port_expose_for_datagrams(const struct soft_qp *qp)
{
	const struct interface *interface = &qp->device->nic->interface;
	const struct host_address *address;
	int err = 0;

	if (qp->core.type == IBV_QPT_UD)
		udp_ports_reopen_senders();
	if (qp->core.type != IBV_QPT_UD || qp->core.attr.qkey == RDMA_UDP_QKEY ||
	    (interface->is_loopback && !host.forces_wire))
		return 0;
	for (unsigned i = 0; !err && (address = host_address_at(i)); i++)
		if (address->ifindex == interface->index)
			err = expose(qp->device, address);
	return err;
}

/* There is no subnet manager. Programs only look for its LID to see that the subnet is up. */
static void describe_infiniband(const struct nic *nic, struct ibv_port_attr *attr)
{
	attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
	attr->port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_SYS_IMAGE_GUID_SUP;
	attr->flags = 0;
	attr->lid = nic->subnet.lid;
	attr->sm_lid = nic->is_active;
	attr->subnet_timeout = SUBNET_TIMEOUT;
}

static int describe_link(struct soft_device *device, struct ibv_port_attr *attr)
{
	const struct nic *nic = port_nic(device);

	if (adapter_is_infiniband())
		describe_infiniband(nic, attr);
	attr->active_mtu = port_active_mtu(device);
	attr->state = nic->is_active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
	if (nic->is_active)
		attr->phys_state = PHYSICAL_LINK_UP;
	else
		attr->phys_state = nic->interface.is_up ? PHYSICAL_POLLING : PHYSICAL_DISABLED;
	return port_check_present(nic);
}

int soft_query_port(struct ibv_context *context, uint8_t port_num, struct ibv_port_attr *attr,
		    size_t size)
{
	WATCH_CALL(ibv_query_port, verbs_errno);
	struct ibv_port_attr ours = {
		.max_mtu = IBV_MTU_4096,
		.gid_tbl_len = (int)av_gid_table_length(),
		.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = adapter.limits[LIMIT_MESSAGE],
		.bad_pkey_cntr = drop_counts[DROP_BAD_PKEY],
		.pkey_tbl_len = adapter.pkey_count,
		.max_vl_num = 1,
		.active_width = WIDTH_4X,
		.active_speed = SPEED_25_GBPS,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.flags = IBV_QPF_GRH_REQUIRED,
	};
	int err = refuse_null(context) ?: port_check_number(port_num) ?: refuse_null(attr);

	if (!err)
		err = LOCKED(describe_link(soft_device(context->device), &ours));
	if (err)
		return verbs_errno(err);
	memset(attr, 0, size);
	memcpy(attr, &ours, MIN(size, sizeof(ours)));
	return 0;
}

/* Programs that call this directly may have the older structure, which ends before the flags. */
EXPORT int(ibv_query_port)(struct ibv_context *context, uint8_t port_num,
			   struct _compat_ibv_port_attr *attr)
{
	return soft_query_port(context, port_num, (struct ibv_port_attr *)attr,
			       offsetof(struct ibv_port_attr, flags));
}

EXPORT int verbs_query_port_speed(struct ibv_context *context, uint32_t port_num, uint64_t *speed)
{
	int err = refuse_null(context) ?: port_check_number(port_num) ?: refuse_null(speed);

	if (!err)
		*speed = PORT_SPEED_100_MBPS;
	return verbs_errno(err);
}

static uint32_t type_of(const struct gid_entry *entry)
{
	if (adapter_is_infiniband())
		return IBV_GID_TYPE_IB;
	return entry->is_v1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
}

/* Returns -ENODATA, with a zero GID, for an empty entry. */
static int read_gid(const struct ibv_context *context, uint32_t port_num, uint32_t index,
		    struct ibv_gid_entry *entry)
{
	struct gid_entry found = { 0 };
	int err = refuse_null(context) ?: port_check_number(port_num);

	if (!err)
		err = LOCKED(av_read_gid(port_nic(soft_device(context->device)), index, &found));
	*entry = (struct ibv_gid_entry){ .gid = found.gid,
					 .gid_index = index,
					 .port_num = port_num,
					 .gid_type = type_of(&found),
					 .ndev_ifindex = found.ifindex };
	return err;
}

/* The older calls succeed for an empty entry. */
static int read_gid_or_zero(const struct ibv_context *context, uint32_t port_num, uint32_t index,
			    struct ibv_gid_entry *entry)
{
	int err = read_gid(context, port_num, index, entry);

	return err == -ENODATA ? 0 : err;
}

EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index,
			 union ibv_gid *gid)
{
	WATCH_CALL(ibv_query_gid, verbs_minus_one);
	struct ibv_gid_entry entry;
	int err = refuse_null(gid) ?: read_gid_or_zero(context, port_num, index, &entry);

	if (!err)
		*gid = entry.gid;
	return verbs_minus_one(err);
}

EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index,
			      int *type)
{
	struct ibv_gid_entry entry;
	int err = refuse_null(type) ?: read_gid_or_zero(context, port_num, index, &entry);

	if (!err)
		*type = entry.gid_type ==
			IBV_GID_TYPE_ROCE_V2; /* 0 is both InfiniBand and RoCE v1 */
	return verbs_minus_one(err);
}

static int check_entry_format(uint32_t flags, size_t entry_size)
{
	if (flags)
		return refuse(EINVAL, "flags is %#x, and none are defined", flags);
	return entry_size < sizeof(struct ibv_gid_entry)
		       ? refuse(EINVAL, "entry_size is %zu, less than struct ibv_gid_entry",
				entry_size)
		       : 0;
}

EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
			     struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	WATCH_CALL(ibv_query_gid, verbs_errno);
	int err = refuse_null(entry) ?: check_entry_format(flags, entry_size);

	if (err)
		return verbs_errno(err);
	memset(entry, 0, entry_size);
	return verbs_errno(read_gid(context, port_num, gid_index, entry));
}

EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
				    size_t max_entries, uint32_t flags, size_t entry_size)
{
	WATCH_CALL(ibv_query_gid, -verbs_errno);
	int err = refuse_null(context) ?: refuse_null(entries);
	struct ibv_gid_entry entry;
	size_t count = 0;

	if (!err)
		err = check_entry_format(flags, entry_size);
	for (uint32_t index = 0; !err && index < av_gid_table_length(); index++) {
		if (read_gid(context, DEVICE_PORT, index, &entry))
			continue;
		if (count == max_entries)
			err = refuse(EINVAL, "max_entries is %zu, and there are more GIDs",
				     max_entries);
		else
			memcpy(memset((char *)entries + count++ * entry_size, 0, entry_size),
			       &entry, sizeof(entry));
	}
	return err ? -verbs_errno(err) : (ssize_t)count;
}

EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	WATCH_CALL(ibv_query_pkey, verbs_minus_one);
	int err = port_check_number(port_num) ?: refuse_null(pkey);

	if (!err)
		err = refuse_above("index", (unsigned)index, adapter.pkey_count - 1);
	if (!err)
		*pkey = htobe16(adapter.pkeys[index]);
	return verbs_minus_one(err);
}

EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	int err = port_check_number(port_num);

	for (unsigned i = 0; !err && i < adapter.pkey_count; i++)
		if (adapter.pkeys[i] == be16toh(pkey))
			return (int)i;
	return verbs_minus_one(err ?: refuse(EINVAL, "the port has no P_Key %#x", be16toh(pkey)));
}
