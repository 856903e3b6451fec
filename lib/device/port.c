/* The device's one Ethernet port, and its tables of GIDs and P_Keys. */
#include "device/internal.h"

enum {
	WIDTH_4X = 2,
	SPEED_25_GBPS = 32,
	PORT_SPEED_100_MBPS = 4 * 250, /* the product of those two */
	PHYSICAL_POLLING = 2,
	PHYSICAL_DISABLED = 3,
	PHYSICAL_LINK_UP = 5,
	SYSFS_GID_TYPE_ROCE_V2 = 1,
};

/* libibverbs exports this one to its own tools, and declares it in no public header. */
int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index, int *type);

struct nic *port_nic(const struct ibv_context *context)
{
	host_fill(&driver_of(context)->fabric->host);
	return soft_device(context->device)->nic;
}

enum ibv_mtu port_active_mtu(const struct ibv_context *context)
{
	const struct interface *interface = &port_nic(context)->interface;

	return interface->index ? interface->mtu : IBV_MTU_4096;
}

static int describe_link(const struct ibv_context *context, struct ibv_port_attr *attr)
{
	const struct nic *nic = port_nic(context);

	attr->active_mtu = port_active_mtu(context);
	attr->state = nic->is_active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
	if (nic->is_active)
		attr->phys_state = PHYSICAL_LINK_UP;
	else
		attr->phys_state = nic->interface.is_up ? PHYSICAL_POLLING : PHYSICAL_DISABLED;
	return nic->is_present ? 0 : -ENODEV;
}

int soft_query_port(struct ibv_context *context, uint8_t port_num, struct ibv_port_attr *attr,
		    size_t size)
{
	struct ibv_port_attr ours = {
		.max_mtu = IBV_MTU_4096,
		.gid_tbl_len = GID_TABLE_LENGTH,
		.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = MAX_MESSAGE,
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.active_width = WIDTH_4X,
		.active_speed = SPEED_25_GBPS,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.flags = IBV_QPF_GRH_REQUIRED,
	};
	int err;

	if (!context || port_num != DEVICE_PORT || !attr)
		return verbs_errno(-EINVAL);
	err = LOCKED(driver_of(context)->runtime, describe_link(context, &ours));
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
	if (!context || port_num != DEVICE_PORT || !speed)
		return verbs_errno(-EINVAL);
	*speed = PORT_SPEED_100_MBPS;
	return 0;
}

/* Returns -ENODATA, with a zero GID, for an empty entry. */
static int read_gid(const struct ibv_context *context, uint32_t port_num, uint32_t index,
		    struct ibv_gid_entry *entry)
{
	struct gid_entry found = { 0 };
	int err;

	if (!context || port_num != DEVICE_PORT)
		return -EINVAL;
	err = LOCKED(driver_of(context)->runtime,
		     gid_table_read(&port_nic(context)->gids, index, &found));
	*entry = (struct ibv_gid_entry){ .gid = found.gid,
					 .gid_index = index,
					 .port_num = port_num,
					 .gid_type = IBV_GID_TYPE_ROCE_V2,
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
	struct ibv_gid_entry entry;
	int err = gid ? read_gid_or_zero(context, port_num, index, &entry) : -EINVAL;

	if (!err)
		*gid = entry.gid;
	return verbs_minus_one(err);
}

EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index,
			      int *type)
{
	struct ibv_gid_entry entry;
	int err = type ? read_gid_or_zero(context, port_num, index, &entry) : -EINVAL;

	if (!err)
		*type = SYSFS_GID_TYPE_ROCE_V2;
	return verbs_minus_one(err);
}

EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
			     struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	if (!entry || flags || entry_size < sizeof(*entry))
		return verbs_errno(-EINVAL);
	memset(entry, 0, entry_size);
	return verbs_errno(read_gid(context, port_num, gid_index, entry));
}

EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
				    size_t max_entries, uint32_t flags, size_t entry_size)
{
	struct ibv_gid_entry entry;
	size_t count = 0;

	if (!context || !entries || flags || entry_size < sizeof(entry))
		return -EINVAL;
	for (uint32_t index = 0; index < GID_TABLE_LENGTH; index++) {
		if (read_gid(context, DEVICE_PORT, index, &entry))
			continue;
		if (count == max_entries)
			return -EINVAL;
		memcpy(memset((char *)entries + count++ * entry_size, 0, entry_size), &entry,
		       sizeof(entry));
	}
	return (ssize_t)count;
}

EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	if (port_num != DEVICE_PORT || index != 0 || !pkey)
		return verbs_minus_one(-EINVAL);
	*pkey = htobe16(PKEY_DEFAULT);
	return 0;
}

EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	return verbs_minus_one(port_num == DEVICE_PORT && be16toh(pkey) == PKEY_DEFAULT ? 0
											: -EINVAL);
}
