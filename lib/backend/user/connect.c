/* The program's side of the handshake, as calls on the CM. */
#include "backend/user/user.h"
#include "base/log.h"
#include "cm/timing.h"
#include "fabric/fabric.h"
#include "wire/packet.h"

enum { MAX_RETRY_COUNT = 7, LID_PERMISSIVE = 0xffff };

static int set_private_data(struct mad *mad, size_t offset, const void *data, size_t length)
{
	if (offset + length > mad_private_size(mad->attribute))
		return -EINVAL;
	if (length)
		memcpy(mad->private_data + offset, data, length);
	return 0;
}

/* What a REQ and a REP both say of the sender's QP. A SIDR message takes what it has room for. */
static struct mad offer(const struct backend_id *id, enum mad_attribute attribute,
			const struct rdma_conn_param *param, const struct ibv_ece *ece)
{
	return (struct mad){ .attribute = attribute,
			     .ece_options = attribute == MAD_SIDR_REQ ? 0 : ece->options,
			     .ece_vendor = ece->vendor_id,
			     .qpn = param->qp_num & QPN_MASK,
			     .qkey = RDMA_UDP_QKEY,
			     .starting_psn = id->options[URCM_OPTION_STARTING_PSN],
			     .responder_resources = param->responder_resources,
			     .initiator_depth = param->initiator_depth,
			     .flow_control = param->flow_control & 1,
			     .retry_count = MIN(param->retry_count, MAX_RETRY_COUNT),
			     .rnr_retry_count = MIN(param->rnr_retry_count, MAX_RETRY_COUNT),
			     .srq = param->srq != 0 };
}

static void add_terms(const struct backend_id *id, struct mad *request)
{
	const struct ibv_sa_path_rec *record = &id->record;

	request->transport = id->qp_type == IBV_QPT_UC ? MAD_UC : MAD_RC;
	request->local_cm_timeout = id->options[URCM_OPTION_LOCAL_CM_TIMEOUT];
	request->remote_cm_timeout = id->options[URCM_OPTION_REMOTE_CM_TIMEOUT];
	request->max_cm_retries = id->options[URCM_OPTION_CM_RETRIES];
	request->local_gid = record->sgid;
	request->remote_gid = record->dgid;
	request->subnet_local = record->hop_limit <= 1;
	request->local_lid = request->remote_lid = request->subnet_local ? 0 : LID_PERMISSIVE;
	request->pkey = be16toh(record->pkey);
	request->mtu = record->mtu;
	request->flow_label = be32toh(record->flow_label);
	request->traffic_class = record->traffic_class;
	request->hop_limit = record->hop_limit;
	request->sl = record->sl;
	request->ack_timeout = MIN(record->packet_life_time + 1, CM_MAX_EXPONENT);
}

/* An AF_IB program writes its own header, if it wants one, except for the version in byte 0. */
static int add_addresses(const struct backend_id *id, const struct rdma_conn_param *param,
			 struct mad *request)
{
	bool is_ib = id->remote.any.sa_family == AF_IB;
	int err = set_private_data(request, is_ib ? 0 : IP_HEADER_SIZE, param->private_data,
				   param->private_data_len);

	if (is_ib) {
		request->service_id = be64toh(id->remote.ib.sib_sid);
		request->private_data[0] = 0;
	} else {
		request->service_id = service_id_make(id->space, address_port(&id->remote.any));
		ip_header_encode(
			&(struct ip_header){ .ip_version = gid_is_ipv4(&id->path.remote) ? 4 : 6,
					     .src_port = address_port(&id->local.any),
					     .src = id->path.local,
					     .dst = id->path.remote },
			request->private_data);
	}
	return err;
}

static void listener_found(struct directory_query *query, int slot)
{
	struct backend_id *id = container_of(query, struct backend_id, query);

	if (slot < 0)
		cm_nobody_listens(&id->conn);
	else
		cm_redirect(&id->conn, slot);
}

/* Returns the slot for the request, or what directory_find() does. */
static int find_listener(struct backend_id *id, const struct mad *request)
{
	struct destination destination = destination_of(request, &id->path.remote, id->path.scope);
	int err;

	if (id->path.slot != SLOT_OTHER_HOST) {
		id->query.done = listener_found;
		return directory_find(&destination, &id->query);
	}
	err = fabric_expose(&id->path);
	if (err == -EADDRINUSE)
		log_warn("cannot connect from %s: its UDP port 4791 belongs to another user or to "
			 "a kernel driver",
			 gid_text(&id->path.local).text);
	return err ? err : SLOT_OTHER_HOST;
}

static void send_request(struct backend_id *id, struct mad *request)
{
	add_terms(id, request);
	cm_call(&id->conn, id_is_datagram(id) ? CM_LOOKUP : CM_CONNECT, request);
}

/* On this host, the request first goes nowhere, which starts its clock, and then to the listener.
 */
static int connect_to(struct backend_id *id, const struct rdma_conn_param *param,
		      const struct ibv_ece *ece)
{
	struct mad request = offer(id, id_is_datagram(id) ? MAD_SIDR_REQ : MAD_REQ, param, ece);
	int slot,
		err = id->state == ID_ROUTE_RESOLVED ? add_addresses(id, param, &request) : -EINVAL;
	struct cm *cm;

	if (!err && id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_UC && !id_is_datagram(id))
		err = -EOPNOTSUPP;
	if (!err)
		err = manager_get(&cm);
	if (!err)
		err = cm_open(cm, &id->conn, &id->path);
	if (err)
		return err;
	slot = find_listener(id, &request);
	if (slot < 0 && slot != -EINPROGRESS && slot != -ECONNREFUSED) {
		cm_abandon(&id->conn);
		return slot;
	}
	options_apply(id);
	id_set_state(id, ID_CONNECTING);
	send_request(id, &request);
	if (slot != -EINPROGRESS && slot != SLOT_OTHER_HOST)
		listener_found(&id->query, slot);
	return 0;
}

static void request_again(struct timer *timer)
{
	struct backend_id *id = container_of(timer, struct backend_id, timer);
	struct mad request;

	mad_decode(&request, id->conn.sent);
	send_request(id, &request);
}

/* The CM is reporting the REJ, and cannot be called until it has finished. */
bool connect_step_down(struct backend_id *id)
{
	if (id->conn.remote.id || id->record.mtu <= IBV_MTU_256)
		return false;
	id->record.mtu--;
	id->timer.fire = request_again;
	timer_start(&engine_timers, &id->timer, 0);
	return true;
}

int backend_connect(struct backend_id *id, const struct rdma_conn_param *param,
		    const struct ibv_ece *ece)
{
	return LOCKED(connect_to(id, param, ece));
}

static int call(struct backend_id *id, enum cm_input input, struct mad *mad)
{
	return id->conn.cm ? cm_call(&id->conn, input, mad) : -EINVAL;
}

static int reject(struct backend_id *id, unsigned reason, const void *data, uint8_t length)
{
	struct mad refusal = { .attribute = id_is_datagram(id) ? MAD_SIDR_REP : MAD_REJ,
			       .status = id_is_datagram(id) ? SIDR_REJECTED : reason };
	int err = set_private_data(&refusal, 0, data, length);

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
	struct mad reply = offer(id, id_is_datagram(id) ? MAD_SIDR_REP : MAD_REP, param, ece);
	int err = set_private_data(&reply, 0, param->private_data, param->private_data_len);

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
	if (event != IBV_EVENT_COMM_EST)
		return -EINVAL;
	return LOCKED(id->conn.state == CM_ESTABLISHED ? -EISCONN : call(id, CM_NOTIFY, NULL));
}

/* With no connection to end, there is nothing to send and nothing wrong. */
static int disconnect(struct backend_id *id)
{
	call(id, CM_DISCONNECT, NULL);
	return id->state == ID_CLOSED ? -EINVAL : 0;
}

int backend_disconnect(struct backend_id *id)
{
	return LOCKED(disconnect(id));
}

static int qp_attr(const struct backend_id *id, struct ibv_qp_attr *attr, int *mask)
{
	int err;

	if (!id->has_device || id->state == ID_CLOSED)
		return -EINVAL;
	if (id_is_datagram(id) || !id->conn.cm) {
		attr->port_num = 1;
		attr->qkey = id_is_datagram(id) ? RDMA_UDP_QKEY : 0;
		*mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			(id_is_datagram(id) ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
		return 0;
	}
	err = cm_qp_attr(&id->conn, attr, mask);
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
