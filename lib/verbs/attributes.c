/* The device's attributes, for ibv_query_device(). Only features that work are advertised. */
#include "carrier/udp/groups.h"
#include "verbs/calls.h"
#include "wire/mad.h"

/* perftest has special cases for some part ids, whatever the vendor. This id has none. */
enum { PART_ID = 0x636d };

EXPORT __be64 ibv_get_device_guid(struct ibv_device *dev)
{
	__be64 guid;

	if (!dev)
		return 0;
	control_lock();
	host_fill();
	guid = soft_device(dev)->nic->guid;
	control_unlock();
	return guid;
}

EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	WATCH_CALL(ibv_query_device, verbs_errno);
	int limit[LIMIT_COUNT];
	__be64 guid;

	if (!context || !attr)
		return verbs_errno(refuse_null(context) ?: refuse_null(attr));
	for (enum limit i = 0; i < LIMIT_COUNT; i++)
		limit[i] = (int)adapter.limits[i];
	guid = ibv_get_device_guid(context->device);
	*attr = (struct ibv_device_attr){
		.fw_ver = PACKAGE_VERSION,
		.node_guid = guid,
		.sys_image_guid = guid,
		.max_mr_size = adapter.limits[LIMIT_MR_SIZE],
		.page_size_cap = ~UINT64_C(0xfff),
		.vendor_id = NIC_VENDOR_ID,
		.vendor_part_id = PART_ID,
		.device_cap_flags = IBV_DEVICE_AUTO_PATH_MIG | IBV_DEVICE_CURR_QP_STATE_MOD |
				    IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
				    IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_XRC | IBV_DEVICE_MEM_WINDOW |
				    IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS,
		.max_qp = limit[LIMIT_QP],
		.max_qp_wr = limit[LIMIT_WR],
		.max_sge = limit[LIMIT_SGE],
		.max_sge_rd = limit[LIMIT_SGE],
		.max_cq = limit[LIMIT_CQ],
		.max_cqe = limit[LIMIT_CQE],
		.max_mr = limit[LIMIT_MR],
		.max_pd = MAX_OBJECTS,
		.max_qp_rd_atom = limit[LIMIT_RD_ATOMIC],
		.max_res_rd_atom = limit[LIMIT_RD_ATOMIC] * limit[LIMIT_QP],
		.max_qp_init_rd_atom = limit[LIMIT_RD_ATOMIC],
		/* IBV_ATOMIC_GLOB would be true, but UCX 1.13 then uses no atomics. */
		.atomic_cap = IBV_ATOMIC_HCA,
		.max_mw = MAX_OBJECTS,
		.max_mcast_grp = MAX_GROUPS,
		.max_mcast_qp_attach = MAX_OBJECTS,
		.max_total_mcast_qp_attach = MAX_OBJECTS,
		.max_ah = limit[LIMIT_AH],
		.max_srq = MAX_OBJECTS,
		.max_srq_wr = limit[LIMIT_SRQ_WR],
		.max_srq_sge = limit[LIMIT_SRQ_SGE],
		.max_pkeys = adapter.pkey_count,
		.local_ca_ack_delay = OUR_ACK_DELAY,
		.phys_port_cnt = 1,
	};
	return 0;
}

static void describe_paging(struct ibv_device_attr_ex *attr)
{
	enum {
		UD = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV,
		UC = UD | IBV_ODP_SUPPORT_WRITE,
		RC = UC | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC | ODP_SUPPORT_FLUSH |
		     ODP_SUPPORT_ATOMIC_WRITE,
	};

	attr->odp_caps =
		(struct ibv_odp_caps){ IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT, { RC, UC, UD } };
	attr->xrc_odp_caps = RC & ~IBV_ODP_SUPPORT_RECV;
}

int soft_query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			 struct ibv_device_attr_ex *attr, size_t size)
{
	WATCH_CALL(ibv_query_device, verbs_errno);
	struct ibv_device_attr_ex ours = {
		.completion_timestamp_mask = UINT64_MAX,
		.max_dm_size = MAX_DEVICE_MEMORY,
		.hca_core_clock = NS_PER_MS, /* in kHz: a tick is a nanosecond */
#ifndef LACKS_PHYS_PORT_CNT_EX
		.phys_port_cnt_ex = 1,
#endif
	};

	if (!attr)
		return verbs_errno(refuse_null(attr));
	ibv_query_device(context, &ours.orig_attr);
	ours.device_cap_flags_ex =
		ours.orig_attr.device_cap_flags | DEVICE_FLUSH_GLOBAL | DEVICE_ATOMIC_WRITE;
	describe_paging(&ours);
	memset(attr, 0, size);
	memcpy(attr, &ours, MIN(size, sizeof(ours)));
	return 0;
}

int check_limit(const char *name, uint64_t value, enum limit limit)
{
	if (adapter_is_strict_about(limit, value))
		return strict_refuse(
			STRICT_LIMITS, EINVAL,
			"%s is %ju, above a ConnectX's limit of %ju; --limit %s= changes that",
			name, (uintmax_t)value, (uintmax_t)adapter.limits[limit],
			adapter_limit_name(limit));
	return refuse_above(name, value, adapter.limits[limit]);
}
