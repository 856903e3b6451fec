/* The connector's request: composing it, finding where it goes, and making it again. */
#include "backend/user/user.h"
#include "base/log.h"
#include "carrier/tap/faults.h"
#include "cm/timing.h"
#include "strict/refusal.h"
#include "strict/suppressions.h"

static void add_path(const struct backend_id *id, struct mad *request)
{
	const struct ibv_sa_path_rec *record = &id->record;

	request->transport = id->qp_type == IBV_QPT_UC ? MAD_UC : MAD_RC;
	if (id->qp_type == IBV_QPT_XRC_SEND) {
		request->transport = MAD_EXTENDED;
		request->extended_transport = MAD_EXTENDED_XRC;
	}
	request->local_cm_timeout = id->options[URCM_OPTION_LOCAL_CM_TIMEOUT];
	request->remote_cm_timeout = id->options[URCM_OPTION_REMOTE_CM_TIMEOUT];
	request->max_cm_retries = id->options[URCM_OPTION_CM_RETRIES];
	request->local_gid = record->sgid;
	request->remote_gid = record->dgid;
	request->subnet_local = record->hop_limit <= 1;
	request->local_lid = request->remote_lid = request->subnet_local ? 0 : LID_PERMISSIVE;
	if (adapter_is_infiniband()) {
		request->local_lid = be16toh(record->slid);
		request->remote_lid = be16toh(record->dlid);
	}
	request->pkey = be16toh(record->pkey);
	request->mtu = record->mtu;
	request->flow_label = be32toh(record->flow_label);
	request->traffic_class = record->traffic_class;
	request->hop_limit = record->hop_limit;
	request->sl = record->sl;
	request->ack_timeout = MIN(record->packet_life_time + 1, CM_MAX_EXPONENT);
	if (id->failover.is_named)
		request->alternate = cm_describe_path(&id->failover.named, request->ack_timeout);
}

/* An AF_IB program writes its own header, if it wants one, except for the version in byte 0. */
static int add_addresses(const struct backend_id *id, const struct rdma_conn_param *param,
			 struct mad *request)
{
	bool is_ib = id->remote.any.sa_family == AF_IB;
	int err = handshake_set_data(request, is_ib ? 0 : IP_HEADER_SIZE, param->private_data,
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

static void fail(struct backend_id *id, int err)
{
	if (id->conn.cm)
		cm_abandon(&id->conn);
	events_post_plain(id, RDMA_CM_EVENT_UNREACHABLE, err);
}

static void listener_found(struct listener_query *query, int slot)
{
	struct backend_id *id = container_of(query, struct backend_id, query);

	if (slot >= 0)
		cm_redirect(&id->conn, slot);
	else if (slot == -ECONNREFUSED)
		cm_nobody_listens(&id->conn);
	else if (id->conn.state == CM_REQ_SENT || id->conn.state == CM_SIDR_REQ_SENT)
		fail(id, slot);
}

/* Returns the slot for the request, or what listener_find() does. */
static int find_listener(struct backend_id *id, const struct mad *request)
{
	struct destination destination = destination_of(request, &id->path.remote, id->path.scope);
	int err;

	if (id->path.peer != PEER_OTHER_HOST) {
		id->query.done = listener_found;
		return listener_find(&destination, &id->query);
	}
	err = manager_expose(&id->path);
	if (err == -EADDRINUSE)
		log_warn("cannot connect from %s: its UDP port %d belongs to another user or to "
			 "a kernel driver",
			 gid_text(&id->path.local).text, manager.failed_port);
	return err ? err : PEER_OTHER_HOST;
}

/* On this host the request starts its timer at once, and is sent when the listener is found. */
static int send_request(struct backend_id *id, struct mad *request)
{
	bool is_lost = gid_is_any(&id->path.remote);
	unsigned reason;
	int slot, err = manager_start();

	if (err)
		return err;
	reason = faults_take_rejection();
	err = cm_open(&manager.cm, &id->conn,
		      reason || is_lost ? &(struct path){ .peer = PEER_UNKNOWN } : &id->path);
	if (err)
		return err;

	slot = reason || is_lost ? same_reason(-EINPROGRESS) : find_listener(id, request);
	if (slot < 0 && slot != -EINPROGRESS && slot != -ECONNREFUSED) {
		cm_abandon(&id->conn);
		return slot;
	}
	options_apply(id);
	add_path(id, request);
	if (id->state != ID_CONNECTING)
		id_set_state(id, ID_CONNECTING);
	cm_call(&id->conn, id_is_datagram(id) ? CM_LOOKUP : CM_CONNECT, request);
	if (reason)
		cm_suppose_rejection(&id->conn, reason);
	else if (slot != -EINPROGRESS && slot != PEER_OTHER_HOST)
		listener_found(&id->query, slot);
	return 0;
}

static int connect_to(struct backend_id *id, const struct rdma_conn_param *param,
		      const struct ibv_ece *ece)
{
	struct mad request =
		handshake_offer(id, id_is_datagram(id) ? MAD_SIDR_REQ : MAD_REQ, param, ece);
	int err =
		id->state == ID_ROUTE_RESOLVED
			? add_addresses(id, param, &request)
			: refuse(EINVAL, "the id has no resolved route, or has connected already");

	if (!err && id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_UC &&
	    id->qp_type != IBV_QPT_XRC_SEND && !id_is_datagram(id))
		err = refuse(EINVAL, "QPs of type %d cannot connect", id->qp_type);
	return err ? err : send_request(id, &request);
}

/* It is a new connection, so that no late answer to the last one can end it. */
static void request_again(struct timer *timer)
{
	struct backend_id *id = container_of(timer, struct backend_id, timer);
	struct mad request;
	int err;

	mad_decode(&request, id->conn.sent);
	cm_abandon(&id->conn);
	err = send_request(id, &request);
	if (err)
		fail(id, err);
}

static bool is_strict_about_order(void)
{
	return strict_has(STRICT_CONNECT_ONCE) &&
	       !suppressions_cover(STRICT_CONNECT_ONCE, &(struct backtrace){ 0 }) &&
	       strict_because(
		       STRICT_CONNECT_ONCE, true,
		       "nobody listens at the peer's port yet, and the request is not repeated");
}

/*
 * perftest, qperf and others let their client start while the server is still on its way to listen.
 * On Linux the client is slow enough to come second. Ours is not, so it asks again, after 2, 8 and
 * 32 ms; and twice more under --chaos, which holds servers up.
 */
static bool may_come_too_early(const struct backend_id *id, const struct mad *refusal)
{
	return refusal->status ==
		       (id_is_datagram(id) ? SIDR_NO_LISTENER : REJ_INVALID_SERVICE_ID) &&
	       id->early_tries < (strict_checks & CHAOS_FREEDOMS ? 5 : 3) && !id->connects_once &&
	       !is_strict_about_order();
}

bool connect_tries_again(struct backend_id *id, const struct mad *refusal)
{
	uint64_t delay_ns = 0;

	if (id->conn.remote.id)
		return false;
	if (!id_is_datagram(id) && refusal->status == REJ_INVALID_MTU &&
	    id->record.mtu > IBV_MTU_256)
		id->record.mtu--;
	else if (may_come_too_early(id, refusal))
		delay_ns = 2 * NS_PER_MS << 2 * id->early_tries++;
	else
		return false;
	id->timer.fire = request_again;
	timer_start(&control_shard->timers, &id->timer, delay_ns);
	return true;
}

int backend_connect(struct backend_id *id, const struct rdma_conn_param *param,
		    const struct ibv_ece *ece)
{
	return LOCKED_WITH_RETRIES(connect_to(id, param, ece));
}
