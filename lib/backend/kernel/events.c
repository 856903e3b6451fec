/* Events, between the kernel's form and ours. */
#include <fcntl.h>

#include "backend/kernel/ucma.h"
#include "base/sys.h"

/* Newer than the kernel headers that we build with. Kernels that lack it say EINVAL. */
enum { COMMAND_WRITE_EVENT = 24 };

struct write_event {
	uint32_t id, reserved, event, status;
	union {
		struct rdma_ucm_ud_param largest;
		uint64_t arg;
	};
};

struct ibv_ah_attr ucma_ah_attr(const struct ib_uverbs_ah_attr *attr)
{
	struct ibv_ah_attr ours = { .grh = { .flow_label = attr->grh.flow_label,
					     .sgid_index = attr->grh.sgid_index,
					     .hop_limit = attr->grh.hop_limit,
					     .traffic_class = attr->grh.traffic_class },
				    .dlid = attr->dlid,
				    .sl = attr->sl,
				    .src_path_bits = attr->src_path_bits,
				    .static_rate = attr->static_rate,
				    .is_global = attr->is_global,
				    .port_num = attr->port_num };

	memcpy(&ours.grh.dgid, attr->grh.dgid, sizeof(ours.grh.dgid));
	return ours;
}

static void read_datagram_param(const struct rdma_ucm_ud_param *param, struct backend_event *event)
{
	event->rdma.param.ud = (struct rdma_ud_param){ .private_data_len = param->private_data_len,
						       .ah_attr = ucma_ah_attr(&param->ah_attr),
						       .qp_num = param->qp_num,
						       .qkey = param->qkey };
	memcpy(event->private_data, param->private_data, param->private_data_len);
}

static void read_connection_param(const struct rdma_ucm_conn_param *param,
				  struct backend_event *event)
{
	event->rdma.param.conn =
		(struct rdma_conn_param){ .private_data_len = param->private_data_len,
					  .responder_resources = param->responder_resources,
					  .initiator_depth = param->initiator_depth,
					  .flow_control = param->flow_control,
					  .retry_count = param->retry_count,
					  .rnr_retry_count = param->rnr_retry_count,
					  .srq = param->srq,
					  .qp_num = param->qp_num };
	memcpy(event->private_data, param->private_data, param->private_data_len);
}

/* We write INTERNAL events ourselves, with the type that they stand for as their argument. */
static void read_written_event(const struct rdma_ucm_event_resp *response,
			       struct rdma_cm_event *event)
{
	memcpy(&event->param.arg, &response->param, sizeof(event->param.arg));
	if (event->event == RDMA_CM_EVENT_INTERNAL)
		*event = (struct rdma_cm_event){ .event = event->param.arg,
						 .status = event->status };
}

/* A multicast event has the join's pointer in place of the id's. */
static const struct backend_group *group_of(const struct rdma_ucm_event_resp *response)
{
	return response->event == RDMA_CM_EVENT_MULTICAST_JOIN ||
			       response->event == RDMA_CM_EVENT_MULTICAST_ERROR
		       ? (const struct backend_group *)(uintptr_t)response->uid
		       : NULL;
}

static int ask(struct backend_channel *channel, struct rdma_ucm_event_resp *response)
{
	struct rdma_ucm_get_event command = { .response = (uintptr_t)response };

	return ucma_write(channel, RDMA_USER_CM_CMD_GET_EVENT, &command, sizeof(command),
			  sizeof(*response));
}

/* The kernel goes by O_NONBLOCK alone, so that is set for a moment. */
static int ask_without_blocking(struct backend_channel *channel,
				struct rdma_ucm_event_resp *response)
{
	int cancel_state, err;
	long flags;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&channel->flags_lock);
	flags = sys(fcntl, channel->fd, F_GETFL, 0L);
	if (flags & O_NONBLOCK) {
		err = ask(channel, response);
	} else {
		channel->flag_changes++;
		sys(fcntl, channel->fd, F_SETFL, flags | O_NONBLOCK);
		err = ask(channel, response);
		sys(fcntl, channel->fd, F_SETFL, flags);
		channel->flag_changes++;
	}
	pthread_mutex_unlock(&channel->flags_lock);
	pthread_setcancelstate(cancel_state, NULL);
	return err;
}

/* That moment must not end the wait of another thread. */
static int ask_and_wait(struct backend_channel *channel, struct rdma_ucm_event_resp *response)
{
	unsigned before;
	int err;

	do {
		before = channel->flag_changes;
		err = ask(channel, response);
	} while (err == -EAGAIN && (before % 2 || before != channel->flag_changes));
	return err;
}

/* A CONNECT_REQUEST names the listener by our pointer, and the child by its handle. */
int backend_get_event(struct backend_channel *channel, struct backend_event *event, bool may_block)
{
	struct rdma_ucm_event_resp response = { 0 };
	int err = (may_block ? ask_and_wait : ask_without_blocking)(channel, &response);
	const struct backend_group *group = group_of(&response);
	const struct backend_id *id =
		group ? group->id : (const struct backend_id *)(uintptr_t)response.uid;

	if (err)
		return err;
	*event = (struct backend_event){ .owner = id->owner,
					 .group_owner = group ? group->owner : NULL,
					 .rdma = { .event = response.event,
						   .status = (int)response.status },
					 .ece = { response.ece.vendor_id, response.ece.attr_mod } };
	if (response.event >= RDMA_CM_EVENT_USER)
		read_written_event(&response, &event->rdma);
	else if (id->qp_type == IBV_QPT_UD)
		read_datagram_param(&response.param.ud, event);
	else
		read_connection_param(&response.param.conn, event);
	if (response.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		event->child_qp_type = id->qp_type ? id->qp_type : IBV_QPT_RC;
		event->child = ucma_new_id(channel, response.id, event->child_qp_type);
		if (!event->child)
			ucma_destroy(channel, response.id);
	}
	return 0;
}

int backend_write_event(struct backend_id *id, enum rdma_cm_event_type type, int status,
			uint64_t arg)
{
	bool is_users = type == RDMA_CM_EVENT_USER;
	struct write_event command = { .id = id->handle,
				       .event = is_users ? type : RDMA_CM_EVENT_INTERNAL,
				       .status = status };

	command.arg = is_users ? arg : type;
	return ucma_write(id->channel, COMMAND_WRITE_EVENT, &command, sizeof(command), 0);
}
