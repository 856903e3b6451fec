/* The device, urcm0: finding it, opening it, and what it says of itself. */
#include <stdlib.h>

#include "device/internal.h"
#include "fabric/host.h"

/* Programs treat vendors and parts that they know specially. These are none of those. */
enum { VENDOR_ID = 0x027572, PART_ID = 0x636d };

static struct {
	struct ibv_device ibv;
	/* Vendors' libraries look past the end, for the private part of a device of their own. */
	char zeros[256];
} device = { .ibv = { .node_type = IBV_NODE_CA,
		      .transport_type = IBV_TRANSPORT_IB,
		      .name = "urcm0",
		      .dev_name = "urcm0",
		      .dev_path = "/sys/class/infiniband_verbs/urcm0",
		      .ibdev_path = "/sys/class/infiniband/urcm0" } };

EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct ibv_device **list = calloc(2, sizeof(struct ibv_device *));

	if (list)
		list[0] = &device.ibv;
	if (num_devices)
		*num_devices = list != NULL;
	return list;
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

EXPORT const char *ibv_get_device_name(struct ibv_device *dev)
{
	return dev ? dev->name : verbs_null(-EINVAL);
}

/* The kernel numbers devices, and has never heard of this one. */
EXPORT int ibv_get_device_index(struct ibv_device *dev)
{
	return -1;
}

/* The same in every process of a host, and likely to differ between hosts. */
EXPORT __be64 ibv_get_device_guid(struct ibv_device *dev)
{
	const struct host_address *main_address;
	uint32_t low = 1;

	engine_lock();
	main_address = host_address_at(0);
	if (main_address)
		low = (uint32_t)be64toh(main_address->gid.global.interface_id);
	engine_unlock();
	return htobe64((uint64_t)VENDOR_ID << 40 | low);
}

static struct list contexts = LIST_INIT(contexts);

/* Many programs never read these events, so a new one takes the place of one still queued. */
static void announce_gid_change(struct task *task)
{
	static struct event_tally port_events;

	list_for_each(node, &contexts) {
		struct ibv_context *context =
			&container_of(node, struct soft_context, in_all)->verbs.context;

		async_discard(context, &port_events);
		async_raise(context,
			    (struct ibv_async_event){ .element.port_num = DEVICE_PORT,
						      .event_type = IBV_EVENT_GID_CHANGE },
			    &port_events);
	}
}

static int attach(struct soft_context *context)
{
	static struct host_observer observer = { .notice.run = announce_gid_change };
	int err = fabric_start();

	if (!err)
		err = host_refresh();
	if (!err)
		err = mailbox_open(&context->async_events);
	if (err)
		return err;
	/* What has changed until now is no news to this context. */
	engine_run_tasks();
	context->verbs.context.async_fd = context->async_events->fd;
	list_append(&contexts, &context->in_all);
	host_observe(&observer);
	return 0;
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *dev)
{
	struct soft_context *context;
	int err;

	if (dev != &device.ibv)
		return verbs_null(-ENODEV);
	context = calloc(1, sizeof(*context));
	if (!context)
		return NULL;
	context->verbs = (struct verbs_context){
		.query_port = soft_query_port,
		.create_qp_ex = soft_create_qp_ex,
		.sz = sizeof(context->verbs),
		.context = { .device = dev,
			     .ops = { .poll_cq = soft_poll_cq,
				      .req_notify_cq = soft_req_notify_cq,
				      .post_send = soft_post_send,
				      .post_recv = soft_post_recv,
				      .post_srq_recv = soft_post_srq_recv },
			     .cmd_fd = -1,
			     .num_comp_vectors = 1,
			     .mutex = PTHREAD_MUTEX_INITIALIZER,
			     .abi_compat = __VERBS_ABI_IS_EXTENDED },
	};
	engine_lock();
	err = attach(context);
	engine_unlock();
	if (err) {
		free(context);
		return verbs_null(err);
	}
	return &context->verbs.context;
}

EXPORT int ibv_close_device(struct ibv_context *context)
{
	if (!context)
		return verbs_minus_one(-EINVAL);
	engine_lock();
	list_remove(&soft_context(context)->in_all);
	qp_table_stop(context);
	async_discard(context, NULL);
	mailbox_close(soft_context(context)->async_events);
	engine_unlock();
	free(soft_context(context));
	return 0;
}

EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	__be64 guid = ibv_get_device_guid(&device.ibv);

	if (!context || !attr)
		return verbs_errno(-EINVAL);
	*attr = (struct ibv_device_attr){
		.fw_ver = PACKAGE_VERSION,
		.node_guid = guid,
		.sys_image_guid = guid,
		.max_mr_size = SIZE_MAX,
		.page_size_cap = ~UINT64_C(0xfff),
		.vendor_id = VENDOR_ID,
		.vendor_part_id = PART_ID,
		.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID |
				    IBV_DEVICE_RC_RNR_NAK_GEN,
		.max_qp = MAX_OBJECTS,
		.max_qp_wr = MAX_QUEUE_DEPTH,
		.max_sge = MAX_SGE,
		.max_sge_rd = MAX_SGE,
		.max_cq = MAX_OBJECTS,
		.max_cqe = MAX_CQE,
		.max_mr = MAX_OBJECTS,
		.max_pd = MAX_OBJECTS,
		.max_qp_rd_atom = MAX_FETCHES,
		.max_res_rd_atom = MAX_FETCHES * MAX_OBJECTS,
		.max_qp_init_rd_atom = MAX_FETCHES,
		.atomic_cap = IBV_ATOMIC_GLOB,
		.max_ah = MAX_OBJECTS,
		.max_srq = MAX_OBJECTS,
		.max_srq_wr = MAX_QUEUE_DEPTH,
		.max_srq_sge = MAX_SGE,
		.max_pkeys = 1,
		.local_ca_ack_delay = OUR_ACK_DELAY,
		.phys_port_cnt = 1,
	};
	return 0;
}

/* No memory is pinned, so a fork needs no preparation. */
EXPORT int ibv_fork_init(void)
{
	return 0;
}

EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}
