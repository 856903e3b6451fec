/* A new request: checking it, finding its listener, and making the child. */
#include <inttypes.h>

#include "backend/user/user.h"
#include "base/log.h"
#include "carrier/tap/faults.h"
#include "wire/packet.h"

struct request {
	const struct mad *mad;
	struct path path;
	struct ip_header header;
	enum ibv_qp_type qp_type;
};

static enum ibv_qp_type qp_type_of(const struct mad *mad)
{
	if (mad->attribute == MAD_SIDR_REQ)
		return IBV_QPT_UD;
	if (mad->transport == MAD_EXTENDED)
		return IBV_QPT_XRC_RECV;
	return mad->transport == MAD_UC ? IBV_QPT_UC : IBV_QPT_RC;
}

static bool is_ours(const struct request *request, const union ibv_gid *gid)
{
	return host_adopt(gid, request->path.scope) >= 0;
}

/* On the wire, replies go by our own route, with its hop limit and within its MTU. */
static enum cm_admission find_return_route(struct path *path, enum ibv_mtu *mtu)
{
	struct path route = *path;

	if (host_route(&route, mtu))
		return CM_BUSY;
	path->hop_limit = route.hop_limit;
	/* Our QP would answer by a link, and the connector's would not be listening there. */
	return route.peer == PEER_OTHER_HOST ? CM_ADMITTED : CM_BAD_PATH;
}

/* A process on this host states its own addresses, so they are checked. */
static enum cm_admission check_path(struct request *request)
{
	const struct mad *mad = request->mad;
	struct path *path = &request->path;
	enum cm_admission verdict = CM_ADMITTED;
	enum ibv_mtu mtu = IBV_MTU_4096;

	if (path->peer == PEER_OTHER_HOST)
		verdict = find_return_route(path, &mtu);
	else if (!is_ours(request, &path->local) || !is_ours(request, &path->remote))
		verdict = CM_BAD_PATH;
	if (verdict != CM_ADMITTED)
		return verdict;
	if (adapter_find_pkey(mad->pkey) < 0 ||
	    !pkeys_match(mad->pkey, adapter.pkeys[adapter_find_pkey(mad->pkey)]) ||
	    adapter_is_infiniband() != lid_is_unicast(mad->sender_lid))
		return CM_BAD_PATH;
	if (mad->attribute == MAD_SIDR_REQ)
		return CM_ADMITTED;
	if (!adapter_is_infiniband() && (!gid_equal(&mad->local_gid, &path->remote) ||
					 !gid_equal(&mad->remote_gid, &path->local)))
		return CM_BAD_PATH;
	return mad->mtu < IBV_MTU_256 || mad->mtu > mtu ? CM_BAD_MTU : CM_ADMITTED;
}

/* On Ethernet, another host reaches only the address that it sent to, whatever its header says. */
static bool fits_path(const struct request *request)
{
	const struct ip_header *header = &request->header;
	const struct path *path = &request->path;

	if (path->peer != PEER_OTHER_HOST || adapter_is_infiniband())
		return !gid_is_any(&header->src) && is_ours(request, &header->dst);
	return gid_equal(&header->dst, &path->local) && gid_equal(&header->src, &path->remote);
}

static bool read_header(struct request *request)
{
	const struct ip_header *header = &request->header;

	if (!ip_header_decode(&request->header, request->mad->private_data))
		return because(false, "byte 0 of its private data, the header's version, is not 0");
	return !header->ip_version || fits_path(request) ||
	       because(false,
		       "its private data is taken for an IP CM header, since the top half of byte "
		       "1 "
		       "is %u, and that header's addresses are wrong; with AF_IB, keep byte 1 zero",
		       header->ip_version);
}

static void set_ib_addresses(struct backend_id *child, const struct mad *mad,
			     const struct ibv_sa_path_rec *record)
{
	child->local.ib = (struct sockaddr_ib){ .sib_family = AF_IB,
						.sib_pkey = htobe16(mad->pkey),
						.sib_flowinfo = htobe32(mad->flow_label) };
	child->remote.any.sa_family = AF_IB;
	if (mad->attribute == MAD_REQ) {
		child->remote = child->local;
		address_set_gid(&child->remote, &record->dgid, 0);
	}
	address_set_gid(&child->local, &record->sgid, 0);
	address_set_service(&child->local, mad->service_id);
}

static void describe_child(struct backend_id *child, const struct request *request, bool is_ib)
{
	const struct ip_header *header = &request->header;
	const struct mad *mad = request->mad;
	struct ibv_sa_path_rec record = {
		.dgid = request->path.remote,
		.sgid = request->path.local,
		.flow_label = htobe32(mad->flow_label),
		.hop_limit = adapter_is_infiniband() ? mad->hop_limit : request->path.hop_limit,
		.traffic_class = mad->traffic_class,
		.pkey = htobe16(mad->pkey),
		.sl = mad->sl,
		.mtu = mad->mtu,
		.packet_life_time = mad->ack_timeout - (mad->ack_timeout > 0),
	};

	child->path = request->path;
	child->pkey = mad->pkey;
	child->dlid = mad->sender_lid;
	child->is_muted = true;
	if (adapter_is_infiniband())
		infiniband_describe_route(child, &record);
	if (is_ib) {
		set_ib_addresses(child, mad, &record);
	} else {
		child->local = address_from_ip(&header->dst, child->path.scope,
					       service_id_port(mad->service_id));
		child->remote = address_from_ip(&header->src, child->path.scope, header->src_port);
	}
	if (mad->attribute == MAD_REQ)
		route_adopt(child, &record);
	id_set_state(child, ID_CONNECTING);
}

/* On a real device the alternate path is ignored, as Linux ignores it on RoCE. */
static bool takes_alternate(struct backend_id *child, const struct mad *req)
{
	struct path path = cm_alternate_of(&child->path, req);
	enum apr_status status;

	if (gid_is_any(&path.local) || path_same_ends(&path, &child->path))
		return false;
	status = failover_check_path(&child->conn, &path);
	return status == APR_SUCCESS || status == APR_UNSUPPORTED;
}

/* The event is queued here, where a lack of memory can still be answered. */
static enum cm_admission make_child(struct cm *cm, struct backend_id *listener,
				    const struct request *request, struct cm_conn **conn)
{
	struct backend_id *child = id_alloc(listener->space, request->qp_type, listener);
	struct backend_event event = { .child = child,
				       .child_qp_type = request->qp_type,
				       .rdma.event = RDMA_CM_EVENT_CONNECT_REQUEST };
	bool is_ib = listener->local.any.sa_family == AF_IB;

	if (!child)
		return CM_BUSY;
	if (hotplug_bind(child, &request->path.local, request->path.scope)) {
		id_dispose(child);
		return CM_BAD_PATH;
	}
	if (request->mad->mtu > child->device.port.max_mtu) {
		id_dispose(child);
		return CM_BAD_MTU;
	}
	describe_child(child, request, is_ib);
	if (mad_has_alternate(request->mad) && !takes_alternate(child, request->mad)) {
		id_dispose(child);
		return CM_BAD_ALTERNATE;
	}
	reports_describe(request->mad, is_ib ? 0 : IP_HEADER_SIZE, &event);
	if (cm_open(cm, &child->conn, &child->path) || events_post(listener, &event)) {
		id_dispose(child);
		return CM_BUSY;
	}
	options_apply(child);
	*conn = &child->conn;
	return CM_ADMITTED;
}

static enum cm_admission judge(struct cm *cm, struct request *request, struct cm_conn **conn)
{
	uint64_t service_id = request->mad->service_id;
	enum cm_admission verdict =
		port_is_listened_on(service_id) ? check_path(request) : CM_NO_LISTENER;
	struct destination destination;
	struct backend_id *listener;
	struct port *port;
	unsigned reason;

	if (verdict != CM_ADMITTED)
		return verdict;
	if (!read_header(request)) {
		explain("a request from %s is rejected", gid_text(&request->path.remote).text);
		return CM_REFUSED;
	}
	destination = destination_of(request->mad, &request->path.local, request->path.scope);
	port = port_find_listener(&destination);
	if (!port)
		return CM_REFUSED;
	listener = container_of(port, struct backend_id, port);
	if (listener->qp_type && listener->qp_type != request->qp_type)
		return CM_REFUSED;
	reason = faults_take_rejection();
	if (reason)
		return CM_REJECTED_FOR + reason;
	return listener->queued_requests < listener->backlog
		       ? make_child(cm, listener, request, conn)
		       : CM_BUSY;
}

enum cm_admission admit_request(struct cm *cm, const struct mad *request, const struct path *from,
				struct cm_conn **conn)
{
	static const char *const reasons[] = {
		[CM_NO_LISTENER] = "nobody listens on that port",
		[CM_BAD_PATH] = "its path does not fit this host",
		[CM_BAD_ALTERNATE] = "its alternate path does not fit this host",
		[CM_BAD_MTU] = "its path MTU does not fit the route",
		[CM_REFUSED] = "the listener is for another address, family or QP type",
		[CM_BUSY] = "the backlog is full, memory is short, or there is no return route",
		[CM_REJECTED_FOR] = "URCM_FAULT says so",
	};
	enum cm_admission verdict = judge(
		cm,
		&(struct request){ .mad = request, .path = *from, .qp_type = qp_type_of(request) },
		conn);

	if (verdict != CM_ADMITTED)
		log_debug("turned away a %s from %s for service %#" PRIx64 ": %s",
			  mad_name(request->attribute), gid_text(&from->remote).text,
			  request->service_id, reasons[MIN(verdict, CM_REJECTED_FOR)]);
	return verdict;
}
