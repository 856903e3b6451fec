/* Fetching events from the kernel, and converting them to the API's structures. */
#include <fcntl.h>

#include "backend/kernel/ucma.h"
#include "base/log.h"
#include "base/sys.h"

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

/* backend_write_event() sends every type but USER as INTERNAL, with the real type in the arg. */
static void read_written_event(const struct ucma_event *response, struct rdma_cm_event *event)
{
	memcpy(&event->param.arg, &response->param, sizeof(event->param.arg));
	if (event->event == RDMA_CM_EVENT_INTERNAL)
		*event = (struct rdma_cm_event){ .event = event->param.arg,
						 .status = event->status };
}

/* The uid of a multicast event is the group's pointer, where other events have the id's. */
static const struct backend_group *group_of(const struct ucma_event *response)
{
	return response->event == RDMA_CM_EVENT_MULTICAST_JOIN ||
			       response->event == RDMA_CM_EVENT_MULTICAST_ERROR
		       ? (const struct backend_group *)(uintptr_t)response->uid
		       : NULL;
}

/* Returns NULL if the event has no uid and belongs to no id that we know. */
static const struct backend_id *id_of(struct backend_channel *channel,
				      const struct ucma_event *response)
{
	const struct backend_group *group = group_of(response);

	if (!response->uid)
		return ucma_find_accepted(channel, response->id);
	return group ? group->id : (const struct backend_id *)(uintptr_t)response->uid;
}

static int get_event(struct backend_channel *channel, struct ucma_event *response)
{
	struct rdma_ucm_get_event command = { .response = (uintptr_t)response };

	return ucma_write(channel, RDMA_USER_CM_CMD_GET_EVENT, &command, sizeof(command),
			  sizeof(*response));
}

/* GET_EVENT has no flag for not blocking, so set O_NONBLOCK on the channel during the call. */
static int get_event_nonblocking(struct backend_channel *channel, struct ucma_event *response)
{
	int cancel_state, err;
	long flags;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	mutex_lock(&channel->flags_lock);
	flags = sys(fcntl, channel->fd, F_GETFL, 0L);
	if (flags & O_NONBLOCK) {
		err = get_event(channel, response);
	} else {
		channel->flag_changes++;
		sys(fcntl, channel->fd, F_SETFL, flags | O_NONBLOCK);
		err = get_event(channel, response);
		sys(fcntl, channel->fd, F_SETFL, flags);
		channel->flag_changes++;
	}
	mutex_unlock(&channel->flags_lock);
	pthread_setcancelstate(cancel_state, NULL);
	return err;
}

/* Retry an EAGAIN that is caused only by another thread's get_event_nonblocking(). */
static int get_event_blocking(struct backend_channel *channel, struct ucma_event *response)
{
	unsigned before;
	int err;

	do {
		before = channel->flag_changes;
		err = get_event(channel, response);
	} while (err == -EAGAIN && (before % 2 || before != channel->flag_changes));
	return err;
}

/* In a CONNECT_REQUEST, the uid is the listener's and the handle is the new child's. */
int backend_get_event(struct backend_channel *channel, struct backend_event *event, bool may_block)
{
	const struct backend_group *group;
	const struct backend_id *id;
	struct ucma_event response;

	do {
		int err;

		response = (struct ucma_event){ 0 };
		err = (may_block ? get_event_blocking : get_event_nonblocking)(channel, &response);
		if (err)
			return err;
		id = id_of(channel, &response);
		if (!id)
			log_debug("dropped an event for the kernel's unknown id %u", response.id);
	} while (!id);
	group = group_of(&response);
	*event = (struct backend_event){ .owner = id->owner,
					 .group_owner = group ? group->owner : NULL,
					 .rdma = { .event = response.event,
						   .status = (int)response.status },
					 .ece = { response.ece.vendor_id, response.ece.options } };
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
	bool is_user_event = type == RDMA_CM_EVENT_USER;
	struct ucma_write_event command = { .id = id->handle,
					    .event = is_user_event ? type : RDMA_CM_EVENT_INTERNAL,
					    .status = status };

	command.arg = is_user_event ? arg : type;
	return ucma_write(id->channel, UCMA_COMMAND_WRITE_EVENT, &command, sizeof(command), 0);
}
