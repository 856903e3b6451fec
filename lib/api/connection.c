/* Making and ending connections. */
#include "api/api.h"
#include "base/caps.h"
#include "wire/mad.h"

enum { RETRY_DEFAULT = 7 };

/* A program passes RDMA_MAX_RESP_RES, or the equal RDMA_MAX_INIT_DEPTH, to ask for @max. */
static uint8_t choose_depth(uint8_t given, uint8_t max)
{
	return given == RDMA_MAX_RESP_RES ? max : given;
}

static int check_depth(const char *name, uint8_t depth, uint8_t limit)
{
	if (depth > limit && depth <= MAX_FETCHES && strict_has(STRICT_LIMITS))
		return strict_refuse(STRICT_LIMITS, EINVAL,
				     "%s is %u, above the device's limit of %u", name, depth,
				     limit);
	return refuse_above(name, depth, limit);
}

static int refuse_without_qp(void)
{
	return refuse(EINVAL, "the id has no QP, so it needs a conn_param with a qp_num");
}

/* Some calls are only for a program that manages its own QP. */
static int check_no_qp(const struct rdma_cm_id *id)
{
	int err = id_check(id);

	return !err && id->qp ? refuse(EINVAL, "this call is for an id without a QP") : err;
}

/* Copy @given, which may be NULL, and fill in defaults. @resources and @depth cap those. */
static int complete_param(const struct id *id, const struct rdma_conn_param *given,
			  uint8_t resources, uint8_t depth, struct rdma_conn_param *param)
{
	static const struct rdma_conn_param defaults = { .responder_resources = RDMA_MAX_RESP_RES,
							 .initiator_depth = RDMA_MAX_INIT_DEPTH,
							 .retry_count = RETRY_DEFAULT,
							 .rnr_retry_count = RETRY_DEFAULT };
	const struct device *device = id->device;
	const struct ibv_qp *qp = id->rdma.qp;

	if (!device)
		return refuse(EINVAL,
			      "the id has no device yet; resolve its address and route first");
	*param = given ? *given : defaults;
	if (!param->private_data)
		param->private_data_len = 0;
	param->responder_resources = choose_depth(param->responder_resources,
						  MIN(resources, device->max_responder_resources));
	param->initiator_depth =
		choose_depth(param->initiator_depth, MIN(depth, device->max_initiator_depth));
	if (qp) {
		param->qp_num = qp->qp_num;
		param->srq = qp->srq != NULL;
	}
	if (id->rdma.ps != RDMA_PS_TCP)
		return 0;
	if (!qp && !given)
		return refuse_without_qp();
	return check_depth("responder_resources", param->responder_resources,
			   device->max_responder_resources)
		       ?: check_depth("initiator_depth", param->initiator_depth,
				      device->max_initiator_depth);
}

EXPORT int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	WATCH_CALL(rdma_listen, api_result);
	int err = id_check(id) ?: backend_listen(id_of(id)->backend, backlog);

	if (err)
		return api_result(err);
	id_of(id)->is_listening = true;
	return api_result(id_refresh(id_of(id)));
}

static int start_connecting(struct id *id, const struct rdma_conn_param *given)
{
	uint8_t prefixed[UINT8_MAX];
	struct rdma_conn_param param;
	bool had_peer = id->has_peer;
	int err = complete_param(id, given, UINT8_MAX, UINT8_MAX, &param);

	if (err)
		return err;
	if (id->connect_prefix) {
		if (param.private_data_len > sizeof(prefixed) - id->connect_prefix_size)
			return refuse(
				EINVAL,
				"%u bytes of private data do not fit after the %u of ai_connect",
				param.private_data_len, id->connect_prefix_size);
		memcpy(prefixed, id->connect_prefix, id->connect_prefix_size);
		if (param.private_data_len)
			memcpy(prefixed + id->connect_prefix_size, param.private_data,
			       param.private_data_len);
		param.private_data = prefixed;
		param.private_data_len += id->connect_prefix_size;
	}
	/* Once the request is out, another thread may get the reply and destroy the id. */
	id->has_peer = true;
	err = backend_connect(id->backend, &param, &id->local_ece);
	if (err)
		id->has_peer = had_peer;
	return err;
}

EXPORT int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	WATCH_CALL(rdma_connect, api_result);
	struct id *sync_id = api_sync_id(id);
	int err = id_check(id) ?: start_connecting(id_of(id), conn_param);

	return api_result(err ? err : event_complete(sync_id));
}

/* Make the QP ready before sending the REP, since the peer may send data as soon as it has that. */
static int accept_request(struct id *id, const struct rdma_conn_param *given)
{
	struct rdma_conn_param param;
	int err = complete_param(id, given, id->responder_resources, id->initiator_depth, &param);

	if (!id->is_pending)
		return refuse(EINVAL, "the id has no connection request that awaits an answer");
	if (err || (!given && !id->rdma.qp))
		return err ?: refuse_without_qp();
	if (id->rdma.qp_type != IBV_QPT_UD)
		err = qp_make_ready(id, param.responder_resources, param.initiator_depth);
	if (err)
		return err;
	id->is_pending = false;
	/* The REP's ECE has the request's vendor id and our options. */
	err = backend_accept(id->backend, &param,
			     &(struct ibv_ece){ id->remote_ece.vendor_id, id->local_ece.options });
	if (err)
		qp_stop(id, IBV_QPS_ERR);
	return err;
}

EXPORT int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	WATCH_CALL(rdma_accept, api_result);
	struct id *sync_id = api_sync_id(id);
	int err = id_check(id) ?: accept_request(id_of(id), conn_param);

	if (err || !sync_id)
		return api_result(err);
	if (id->qp_type != IBV_QPT_UD)
		return api_result(event_complete(sync_id));
	event_release(sync_id);
	return 0;
}

static int reject(struct rdma_cm_id *id, enum rej_reason reason, const void *data, uint8_t length)
{
	int err =
		id_check(id) ?: backend_reject(id_of(id)->backend, reason, data, data ? length : 0);

	if (!err)
		id_of(id)->is_pending = false;
	return api_result_of("rdma_reject", err);
}

EXPORT int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	WATCH_CALL(rdma_reject, api_result);
	return reject(id, REJ_CONSUMER, private_data, private_data_len);
}

EXPORT int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data,
			   uint8_t private_data_len)
{
	WATCH_CALL(rdma_reject, api_result);
	return reject(id, REJ_VENDOR_OPTION, private_data, private_data_len);
}

EXPORT int rdma_establish(struct rdma_cm_id *id)
{
	WATCH_CALL(rdma_establish, api_result);
	return api_result(check_no_qp(id) ?: backend_establish(id_of(id)->backend));
}

EXPORT int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event)
{
	WATCH_CALL(rdma_notify, api_result);
	return api_result(id_check(id) ?: backend_notify(id_of(id)->backend, event));
}

EXPORT int rdma_disconnect(struct rdma_cm_id *id)
{
	WATCH_CALL(rdma_disconnect, api_result);
	struct id *sync_id = api_sync_id(id);
	int err = id_check_bound(id);

	if (!err && !id_of(id)->has_peer && !id_of(id)->is_listening)
		err = refuse(EINVAL, "the id has never been connected");
	if (err)
		return api_result(err);
	if (ID_POSTPONED(rdma_disconnect, id))
		return 0;
	/* For iWARP, SQD is the orderly close and ERR the abortive one. */
	qp_stop(id_of(id), id->verbs->device->transport_type == IBV_TRANSPORT_IWARP ? IBV_QPS_SQD
										    : IBV_QPS_ERR);
	err = backend_disconnect(id_of(id)->backend);
	return api_result(err ? err : event_complete(sync_id));
}

EXPORT int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	int err = check_no_qp(id) ?: refuse_null(ece);

	if (!err && (!ece->vendor_id || ece->comp_mask))
		err = refuse(EINVAL, "ece needs a vendor_id, and a comp_mask of 0");
	if (!err)
		id_of(id)->local_ece = *ece;
	return api_result(err);
}

EXPORT int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	int err = check_no_qp(id) ?: refuse_null(ece);

	if (!err)
		*ece = id_of(id)->remote_ece;
	return api_result(err);
}
