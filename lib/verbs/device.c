/* A device, and opening it. */
#include <stdio.h>
#include <stdlib.h>

#include "verbs/calls.h"

struct soft_device soft_devices[MAX_NICS];

static void free_context(void *context)
{
	free(soft_context(context));
}

static const struct object_type context_type = { "device context", free_context };

void device_init(struct soft_device *device, struct nic *nic)
{
	struct ibv_device *ibv = &device->ibv;
	const char *name = nic->names.device;

	ibv->node_type = IBV_NODE_CA;
	ibv->transport_type = IBV_TRANSPORT_IB;
	snprintf(ibv->name, sizeof(ibv->name), "%s", name);
	snprintf(ibv->dev_name, sizeof(ibv->dev_name), "%s", name);
	snprintf(ibv->dev_path, sizeof(ibv->dev_path), "/sys/class/infiniband_verbs/%s", name);
	snprintf(ibv->ibdev_path, sizeof(ibv->ibdev_path), "/sys/class/infiniband/%s", name);
	device->nic = nic;
	list_init(&device->contexts);
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

EXPORT const char *ibv_get_device_name(struct ibv_device *dev)
{
	return dev ? dev->name : verbs_null(refuse_null(dev));
}

/* Our device has no kernel index. If we made one up, UCX would ask the kernel about it. */
EXPORT int ibv_get_device_index(struct ibv_device *dev)
{
	return -1;
}

static void raise_in_all(struct soft_device *device, enum ibv_event_type type)
{
	struct ibv_async_event event = {
		.element.port_num = type == IBV_EVENT_DEVICE_FATAL ? 0 : DEVICE_PORT,
		.event_type = type,
	};
	bool is_gid_change = type == IBV_EVENT_GID_CHANGE;

	list_for_each_entry(struct soft_context, each, &device->contexts, in_all) {
		struct ibv_context *context = &each->verbs.context;

		/* Many programs never read events, so a new GID_CHANGE replaces a queued one. */
		if (is_gid_change)
			async_discard(context, &device->gid_events);
		async_raise(context, event,
			    is_gid_change ? &device->gid_events : &device->other_events);
	}
}

/* As when an adapter is reset, each QP flushes its work, and has no event of its own. */
static void fail_qps(struct soft_device *device)
{
	data_shards_lock();
	for_each_qp(qp)
		if (qp->device == device)
			qp_modify(&qp->core, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
				  IBV_QP_STATE);
	data_shards_unlock();
}

void device_raise_changes(struct soft_device *device)
{
	unsigned changes = device->nic->changes;

	device->nic->changes = 0;
	if (changes & NIC_GIDS_CHANGED)
		raise_in_all(device, IBV_EVENT_GID_CHANGE);
	if (changes & NIC_GIDS_CHANGED && adapter_is_infiniband())
		raise_in_all(device, IBV_EVENT_LID_CHANGE);
	if (changes & NIC_STATE_CHANGED)
		raise_in_all(device,
			     device->nic->is_active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
	if (changes & NIC_FAILED) {
		fail_qps(device);
		raise_in_all(device, IBV_EVENT_DEVICE_FATAL);
	}
}

static int attach(struct soft_device *device, struct soft_context *context)
{
	struct ibv_context *ibv = &context->verbs.context;
	int err = process_enter();

	if (!err)
		err = host_refresh();
	if (!err)
		err = port_check_present(device->nic);
	if (!err)
		err = event_queue_open(&control_shard->events_lock, &ibv->async_fd,
				       &context->async_events);
	if (err)
		return err;
	event_queue_move_aside(context->async_events);
	/* Raise the events that are pending first, so that the new context does not get them. */
	shard_run_tasks(control_shard);
	/* The device takes no commands, but programs dup() cmd_fd, so it has to be valid. */
	ibv->cmd_fd = ibv->async_fd;
	list_append(&device->contexts, &context->in_all);
	if (calls_are_watched)
		context_watch_calls(ibv);
	return 0;
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *dev)
{
	WATCH_CALL(ibv_open_device, verbs_null);
	struct soft_context *context;
	int err;

	/* A kernel device's dev_name, such as uverbs0, differs from its name. */
	if (!dev || !*dev->name || strncmp(dev->dev_name, dev->name, sizeof(dev->name)) != 0)
		return verbs_null(
			refuse(ENODEV, "the device is not from urcm's ibv_get_device_list"));
	context = calloc(1, sizeof(*context));
	if (!context)
		return NULL;
	context->verbs = (struct verbs_context){
		.query_port = soft_query_port,
		.advise_mr = soft_advise_mr,
		.alloc_null_mr = soft_alloc_null_mr,
		.reg_dm_mr = soft_reg_dm_mr,
		.alloc_dm = soft_alloc_dm,
		.free_dm = soft_free_dm,
		.alloc_parent_domain = soft_alloc_parent_domain,
		.dealloc_td = soft_dealloc_td,
		.alloc_td = soft_alloc_td,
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
			     .num_comp_vectors = SHARD_COUNT,
			     .mutex = PTHREAD_MUTEX_INITIALIZER,
			     .abi_compat = __VERBS_ABI_IS_EXTENDED },
	};
	unsupported_add_calls(&context->verbs);
	err = LOCKED(attach(soft_device(dev), context));
	if (err) {
		free(context);
		return verbs_null(err);
	}
	lifetime_begin(&context_type, &context->verbs.context);
	return &context->verbs.context;
}

EXPORT int ibv_close_device(struct ibv_context *context)
{
	WATCH_CALL(ibv_close_device, verbs_minus_one);
	struct lock *events_lock;
	int err = context_check(context);

	if (err || POSTPONED(ibv_close_device, context))
		return verbs_minus_one(err);
	events_lock = soft_context(context)->async_events->lock;
	control_lock();
	list_remove(&soft_context(context)->in_all);
	data_shards_lock();
	qps_stop(context);
	data_shards_unlock();
	async_discard(context, NULL);
	lock_take(events_lock);
	event_queue_close(soft_context(context)->async_events);
	lock_release(events_lock);
	control_unlock();
	lifetime_end(&context_type, context);
	return 0;
}

/* Only the process itself accesses its regions, so copy-on-write after a fork does no harm. */
EXPORT int ibv_fork_init(void)
{
	return 0;
}

EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}
