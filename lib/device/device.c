/* The device, urcm0: finding it and opening it. */
#include <stdlib.h>

#include "device/internal.h"
#include "host/addresses.h"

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
		err = event_queue_open(&context->async_events);
	if (err)
		return err;
	/* What has changed until now is no news to this context. */
	engine_run_tasks();
	/* There are no commands to write, but programs that share a context duplicate that too. */
	context->verbs.context.cmd_fd = context->verbs.context.async_fd = context->async_events->fd;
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
		.advise_mr = soft_advise_mr,
		.query_rt_values = soft_query_rt_values,
		.create_cq_ex = soft_create_cq_ex,
		.query_device_ex = soft_query_device_ex,
		.open_qp = soft_open_qp,
		.create_qp_ex = soft_create_qp_ex,
		.get_srq_num = soft_get_srq_num,
		.create_srq_ex = soft_create_srq_ex,
		.open_xrcd = soft_open_xrcd,
		.close_xrcd = soft_close_xrcd,
		.sz = sizeof(context->verbs),
		.context = { .device = dev,
			     .ops = { .alloc_mw = soft_alloc_mw,
				      .bind_mw = soft_bind_mw,
				      .dealloc_mw = soft_dealloc_mw,
				      .poll_cq = soft_poll_cq,
				      .req_notify_cq = soft_req_notify_cq,
				      .post_send = soft_post_send,
				      .post_recv = soft_post_recv,
				      .post_srq_recv = soft_post_srq_recv },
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
	event_queue_close(soft_context(context)->async_events);
	engine_unlock();
	free(soft_context(context));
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
