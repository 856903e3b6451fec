/* The calls that answer a request or a reply, and those that end a connection. */
#include "backend/user/user.h"
#include "wire/packet.h"

enum { MAX_RETRY_COUNT = 7 };

int handshake_set_data(struct mad *mad, size_t offset, const void *data, size_t length)
{
	if (offset + length > mad_private_size(mad->attribute))
		return refuse(EINVAL, "private_data_len is %zu, and a %s has room for %zu", length,
			      mad_name(mad->attribute), mad_private_size(mad->attribute) - offset);
	if (length)
		memcpy(mad->private_data + offset, data, length);
	return 0;
}

struct mad handshake_offer(const struct backend_id *id, enum mad_attribute attribute,
			   const struct rdma_conn_param *param, const struct ibv_ece *ece)
{
	return (struct mad){ .attribute = attribute,
			     .ece_options = attribute == MAD_SIDR_REQ ? 0 : ece->options,
			     .ece_vendor = ece->vendor_id,
			     .qpn = param->qp_num & QPN_MASK,
			     .sender_lid = id->device.nic ? id->device.nic->subnet.lid : 0,
			     .qkey = id_qkey(id),
			     .starting_psn = id->options[URCM_OPTION_STARTING_PSN],
			     .responder_resources = param->responder_resources,
			     .initiator_depth = param->initiator_depth,
			     .flow_control = param->flow_control & 1,
			     .retry_count = MIN(param->retry_count, MAX_RETRY_COUNT),
			     .rnr_retry_count = MIN(param->rnr_retry_count, MAX_RETRY_COUNT),
			     .srq = param->srq != 0 };
}

static int call(struct backend_id *id, enum cm_input input, struct mad *mad)
{
	if (id->conn.cm && !cm_call(&id->conn, input, mad))
		return 0;
	return refuse(EINVAL, "the connection is in state %s, which does not allow %s",
		      cm_state_name(id->conn.state), cm_input_name(input));
}

static int reject(struct backend_id *id, unsigned reason, const void *data, uint8_t length)
{
	struct mad refusal = { .attribute = id_is_datagram(id) ? MAD_SIDR_REP : MAD_REJ,
			       .status = id_is_datagram(id) ? SIDR_REJECTED : reason };
	int err = handshake_set_data(&refusal, 0, data, length);

	return err ? err : call(id, CM_REJECT, &refusal);
}

int backend_reject(struct backend_id *id, unsigned reason, const void *data, uint8_t length)
{
	return LOCKED(reject(id, reason, data, length));
}

/* Linux does not leave the peer waiting for an accept or an establish that has failed. */
static int or_reject(struct backend_id *id, int err)
{
	if (err)
		reject(id, REJ_CONSUMER, NULL, 0);
	return err;
}

static int accept_request(struct backend_id *id, const struct rdma_conn_param *param,
			  const struct ibv_ece *ece)
{
	struct mad reply =
		handshake_offer(id, id_is_datagram(id) ? MAD_SIDR_REP : MAD_REP, param, ece);
	int err = handshake_set_data(&reply, 0, param->private_data, param->private_data_len);

	if (!err)
		err = call(id, CM_ACCEPT, &reply);
	if (!err)
		id->is_muted = false;
	return or_reject(id, err);
}

int backend_accept(struct backend_id *id, const struct rdma_conn_param *param,
		   const struct ibv_ece *ece)
{
	return LOCKED(accept_request(id, param, ece));
}

int backend_establish(struct backend_id *id)
{
	return LOCKED(or_reject(id, call(id, CM_ESTABLISH, NULL)));
}

int backend_notify(struct backend_id *id, enum ibv_event_type event)
{
	if (event == IBV_EVENT_PATH_MIG)
		return LOCKED(failover_notify(id));
	if (event != IBV_EVENT_COMM_EST)
		return refuse(EINVAL,
			      "event %d is neither IBV_EVENT_COMM_EST nor IBV_EVENT_PATH_MIG",
			      event);
	return LOCKED(id->conn.state == CM_ESTABLISHED
			      ? refuse(EISCONN, "the connection is already established")
			      : call(id, CM_NOTIFY, NULL));
}

/* With no connection to end, there is nothing to send and nothing wrong. */
static int disconnect(struct backend_id *id)
{
	call(id, CM_DISCONNECT, NULL);
	return id_has_ended(id) ? refuse(EINVAL, "the id has been destroyed, or its device removed")
				: 0;
}

int backend_disconnect(struct backend_id *id)
{
	return LOCKED(disconnect(id));
}

static int qp_attr(const struct backend_id *id, struct ibv_qp_attr *attr, int *mask)
{
	int err, pkey_index = adapter_find_pkey(id->pkey);

	if (!id->device.nic || id_has_ended(id))
		return refuse(EINVAL, "the id has no device");
	if (pkey_index < 0)
		return refuse(ENOENT, "the port has no P_Key %#06x", id->pkey);
	attr->pkey_index = pkey_index;
	if (id_is_datagram(id) || !id->conn.cm) {
		attr->port_num = id->device.port.number;
		attr->qkey = id_is_datagram(id) ? id_qkey(id) : 0;
		*mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			(id_is_datagram(id) ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
		return 0;
	}
	err = cm_qp_attr(&id->conn, attr, mask);
	if (!err && *mask & IBV_QP_PORT)
		attr->port_num = id->device.port.number;
	if (!err && attr->qp_state == IBV_QPS_RTR) {
		attr->ah_attr = route_ah_attr(id);
		attr->rq_psn = id->options[URCM_OPTION_STARTING_PSN];
	}
	if (!err && *mask & IBV_QP_TIMEOUT && id->has_ack_timeout)
		attr->timeout = id->ack_timeout;
	return err;
}

int backend_qp_attr(struct backend_id *id, struct ibv_qp_attr *attr, int *mask)
{
	return LOCKED(qp_attr(id, attr, mask));
}
