/* Endpoints: synchronous ids that are set up in one call. */
#include <stdlib.h>

#include "api/api.h"

enum { RESOLVE_TIMEOUT_MS = 2000 };

static void *duplicate(const void *bytes, size_t size)
{
	void *copy = malloc(size);

	return copy ? memcpy(copy, bytes, size) : NULL;
}

static int set_up_passive(struct id *id, const struct rdma_addrinfo *info, struct ibv_pd *pd,
			  const struct ibv_qp_init_attr *qp_attr)
{
	if (rdma_bind_addr(&id->rdma, info->ai_src_addr))
		return api_last_error();
	if (pd)
		id->rdma.pd = pd;
	if (!qp_attr)
		return 0;
	id->child_qp_attr = duplicate(qp_attr, sizeof(*qp_attr));
	if (!id->child_qp_attr)
		return -ENOMEM;
	id->child_qp_attr->qp_type = info->ai_qp_type;
	return 0;
}

static int set_route(struct id *id, const struct rdma_addrinfo *info)
{
	if (!info->ai_route_len)
		return rdma_resolve_route(&id->rdma, RESOLVE_TIMEOUT_MS) ? api_last_error() : 0;
	if (rdma_set_option(&id->rdma, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, info->ai_route,
			    info->ai_route_len))
		return api_last_error();
	return event_complete(id);
}

static int set_up_active(struct id *id, const struct rdma_addrinfo *info, struct ibv_pd *pd,
			 struct ibv_qp_init_attr *qp_attr)
{
	int err;

	if (info->ai_connect_len) {
		if (info->ai_connect_len > UINT8_MAX || !info->ai_connect)
			return refuse(EINVAL,
				      "ai_connect is NULL, or its %zu bytes are more than 255",
				      info->ai_connect_len);
		id->connect_prefix = duplicate(info->ai_connect, info->ai_connect_len);
		id->connect_prefix_size = info->ai_connect_len;
		if (!id->connect_prefix)
			return -ENOMEM;
	}
	if (rdma_resolve_addr(&id->rdma, info->ai_src_addr, info->ai_dst_addr, RESOLVE_TIMEOUT_MS))
		return api_last_error();
	err = set_route(id, info);
	if (err || !qp_attr)
		return err;
	qp_attr->qp_type = info->ai_qp_type;
	return rdma_create_qp(&id->rdma, pd, qp_attr) ? api_last_error() : 0;
}

EXPORT int rdma_create_ep(struct rdma_cm_id **rdma, struct rdma_addrinfo *res, struct ibv_pd *pd,
			  struct ibv_qp_init_attr *qp_init_attr)
{
	WATCH_CALL(rdma_create_ep, api_result);
	struct id *id;
	int err = refuse_null(rdma) ?: refuse_null(res);

	if (!err)
		err = id_create(NULL, NULL, res->ai_port_space, res->ai_qp_type, &id);
	if (err)
		return api_result(err);
	if (res->ai_flags & RAI_PASSIVE)
		err = set_up_passive(id, res, pd, qp_init_attr);
	else
		err = set_up_active(id, res, pd, qp_init_attr);
	if (err)
		rdma_destroy_ep(&id->rdma);
	else
		*rdma = &id->rdma;
	return api_result(err);
}

EXPORT void rdma_destroy_ep(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	rdma_destroy_id(id);
}

static int create_child_qp(const struct id *listener, struct rdma_cm_id *child)
{
	struct ibv_qp_init_attr attr = *listener->child_qp_attr;

	return rdma_create_qp(child, listener->rdma.pd, &attr) ? api_last_error() : 0;
}

/* Several threads may call this on one listener, so the listener's id->event is not used. */
EXPORT int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id)
{
	WATCH_CALL(rdma_get_request, api_result);
	const struct id *listener = api_sync_id(listen);
	struct rdma_cm_event *event;
	struct rdma_cm_id *child;
	int err = id_check(listen) ?: refuse_null(id);

	if (!err && (!listener || !listener->is_listening))
		err = refuse(EINVAL, "the id is not a synchronous listener");
	if (err)
		return api_result(err);
	if (rdma_get_cm_event(listen->channel, &event))
		return -1;
	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
		err = refuse(EINVAL, "the listener's next event was %s",
			     rdma_event_str(event->event));
		rdma_ack_cm_event(event);
		return api_result(err);
	}
	child = event->id;
	event_keep(id_of(child), event);
	err = listener->child_qp_attr ? create_child_qp(listener, child) : 0;
	if (err)
		rdma_destroy_id(child);
	else
		*id = child;
	return api_result(err);
}
