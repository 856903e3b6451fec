/* What the CM reports, as the events that programs know. */
#include "backend/user/user.h"

void reports_describe(const struct mad *mad, size_t skip, struct backend_event *event)
{
	size_t size = mad_private_size(mad->attribute) - skip;

	/* The peer's initiator depth is our responder resources, and the reverse. */
	if (mad->attribute == MAD_REQ || mad->attribute == MAD_REP)
		event->rdma.param.conn =
			(struct rdma_conn_param){ .responder_resources = mad->initiator_depth,
						  .initiator_depth = mad->responder_resources,
						  .flow_control = mad->flow_control,
						  .retry_count = mad->retry_count,
						  .rnr_retry_count = mad->rnr_retry_count,
						  .srq = mad->srq,
						  .qp_num = mad->qpn };
	event->ece = (struct ibv_ece){ .vendor_id = mad->ece_vendor, .options = mad->ece_options };
	event->rdma.param.conn.private_data_len = size;
	memcpy(event->private_data, mad->private_data + skip, size);
}

static void describe_lookup(const struct backend_id *id, const struct mad *reply,
			    struct rdma_cm_event *event)
{
	if (reply->status) {
		event->event = RDMA_CM_EVENT_UNREACHABLE;
	} else if (reply->qkey != id_qkey(id)) {
		event->event = RDMA_CM_EVENT_ADDR_ERROR;
		event->status = -EINVAL;
	} else {
		event->param.ud.ah_attr = route_ah_attr(id);
		event->param.ud.qp_num = reply->qpn;
		event->param.ud.qkey = reply->qkey;
	}
}

/* A disconnect must not overtake data, which reaches the QP's shard by another way. */
static void receive_last_data(const struct cm_conn *conn)
{
	struct shard *shard = devices.are_real ? NULL : own_shard_of(conn->local.qpn);
	struct path at = { host_port_address(&conn->path.local, conn->path.scope),
			   .scope = conn->path.scope };

	if (shard && conn->path.peer == PEER_OTHER_HOST)
		udp_port_drain(shard, &at);
	else if (shard)
		shm_drain(shard, address_of_qpn(conn->remote.qpn));
}

void reports_deliver(struct cm_conn *conn, enum cm_event what, const struct mad *cause)
{
	static const struct {
		enum rdma_cm_event_type type;
		int status;
		bool has_data;
	} events[] = {
		[CM_EVENT_REPLY] = { RDMA_CM_EVENT_CONNECT_RESPONSE, 0, true },
		[CM_EVENT_ESTABLISHED] = { RDMA_CM_EVENT_ESTABLISHED, 0, false },
		[CM_EVENT_REJECTED] = { RDMA_CM_EVENT_REJECTED, 0, true },
		[CM_EVENT_UNANSWERED] = { RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT, false },
		[CM_EVENT_DISCONNECTED] = { RDMA_CM_EVENT_DISCONNECTED, 0, false },
		[CM_EVENT_DISCONNECT_UNANSWERED] = { RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT,
						     false },
		[CM_EVENT_TIMEWAIT_EXIT] = { RDMA_CM_EVENT_TIMEWAIT_EXIT, 0, false },
		[CM_EVENT_SIDR_REPLY] = { RDMA_CM_EVENT_ESTABLISHED, 0, true },
	};
	struct backend_id *id = container_of(conn, struct backend_id, conn);
	struct backend_event event = { .rdma = { .event = events[what].type,
						 .status = events[what].status } };

	/* Report TIMEWAIT_EXIT only after DISCONNECTED, and every other event only before it. */
	if (id->is_muted ||
	    id->state != (what == CM_EVENT_TIMEWAIT_EXIT ? ID_DISCONNECTED : ID_CONNECTING))
		return;
	if (events[what].has_data && cause->status && connect_tries_again(id, cause))
		return;
	if (events[what].has_data) {
		reports_describe(cause, 0, &event);
		event.rdma.status = (int)cause->status;
	}
	if ((what == CM_EVENT_REPLY || what == CM_EVENT_SIDR_REPLY) && !cause->status)
		infiniband_learn_lid(id, cause->sender_lid);
	if (what == CM_EVENT_SIDR_REPLY)
		describe_lookup(id, cause, &event.rdma);
	if (event.rdma.event == RDMA_CM_EVENT_DISCONNECTED) {
		receive_last_data(conn);
		id_set_state(id, ID_DISCONNECTED);
	}
	events_post(id, &event);
}
