/* A stream's handshake on both sides, and the CM events that follow it. */
#include <rdma/urcm.h>
#include <stdlib.h>

#include "rsocket/stream/stream.h"
#include "wire/service.h"

enum {
	RESOLVE_TIMEOUT_MS = 3000,
	RETRIES = 7,
	RNR_TIMER_640_US = 12,
};

int connection_init(struct rsocket *socket)
{
	struct stream *stream = calloc(1, sizeof(*stream));

	if (!stream)
		return -ENOMEM;
	stream->timer_fd = -1;
	list_init(&stream->mappings);
	list_init(&stream->unpublished);
	socket->stream = stream;
	socket->ops = &connection_ops;
	return 0;
}

size_t connection_hello_offset(const struct rsocket *socket)
{
	return socket->family == AF_IB ? IP_HEADER_SIZE : 0;
}

static void fail(struct rsocket *socket, int err)
{
	socket->stream->state = STREAM_FAILED;
	socket->error = socket->stream->failure = -err;
}

/* This runs in the service thread, which also answers a REP, so it cannot race with that. */
void connection_abandon(struct rsocket *socket)
{
	stream_release(socket);
	fail(socket, -ETIMEDOUT);
	socket_notify(socket);
}

int connection_start(struct rsocket *socket, const union address *to)
{
	union address plain = address_unmapped(to);
	int err = connection_init(socket);

	if (err)
		return err;
	/* librspreload has TCP to try next, so a refusal must not be delayed. */
	if (socket->is_hidden)
		rdma_set_option(socket->id, URCM_OPTION, URCM_OPTION_CONNECT_ONCE, &(uint32_t){ 1 },
				sizeof(uint32_t));
	err = rdma_resolve_addr(socket->id, NULL, &plain.any, RESOLVE_TIMEOUT_MS)
		      ? last_error()
		      : stream_limit_handshake(socket);
	if (err)
		fail(socket, err);
	return 0;
}

static int find_route(struct rsocket *socket)
{
	struct options *options = &socket->options;

	socket_read_addresses(socket);
	if (options->has_route ? rdma_set_option(socket->id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH,
						 &options->route, sizeof(options->route))
			       : rdma_resolve_route(socket->id, RESOLVE_TIMEOUT_MS))
		return last_error();
	return 0;
}

static int send_hello(struct rsocket *socket, size_t offset,
		      int (*call)(struct rdma_cm_id *id, struct rdma_conn_param *param))
{
	uint8_t data[IP_HEADER_SIZE + HELLO_SIZE] = { 0 };
	struct rdma_conn_param param = { .private_data = data,
					 .private_data_len = offset + HELLO_SIZE,
					 .flow_control = 1,
					 .retry_count = RETRIES,
					 .rnr_retry_count = RETRIES };
	int err = stream_open(socket, data + offset);

	/* An iWARP connector may end the handshake with an RDMA READ, which needs a depth of 1. */
	if (stream_is_iwarp(socket))
		param.initiator_depth = param.responder_resources = 1;
	return err || !call(socket->id, &param) ? err : last_error();
}

int connection_accept(struct rsocket *socket)
{
	socket->stream->awaits_first_message = stream_is_iwarp(socket);
	return send_hello(socket, 0, rdma_accept);
}

/* Control messages can outrun our receives, so shorten the RNR timer from its default of 655 ms. */
static int establish(struct rsocket *socket, const struct rdma_conn_param *reply)
{
	struct stream *stream = socket->stream;
	int err;

	if (!stream->listener &&
	    !hello_decode(&stream->theirs, reply->private_data, reply->private_data_len)) {
		rdma_disconnect(socket->id);
		return -ENOTSUP;
	}
	ibv_modify_qp(socket->id->qp, &(struct ibv_qp_attr){ .min_rnr_timer = RNR_TIMER_640_US },
		      IBV_QP_MIN_RNR_TIMER);
	flow_take_hello(&stream->flow, &stream->theirs);
	stream->state = STREAM_CONNECTED;
	err = keepalive_update(socket);
	if (err)
		stream_break(socket, -err);
	stream_progress(socket);
	return 0;
}

static int advance_handshake(struct rsocket *socket, const struct rdma_cm_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return find_route(socket);
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return send_hello(socket, connection_hello_offset(socket), rdma_connect)
			       ?: stream_limit_handshake(socket);
	case RDMA_CM_EVENT_ESTABLISHED:
	case RDMA_CM_EVENT_DISCONNECTED: /* the RTU was lost, and the peer has closed */
		return establish(socket, &event->param.conn);
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
		return event->status == -ETIMEDOUT || event->status >= 0 ? -EHOSTUNREACH
									 : event->status;
	case RDMA_CM_EVENT_REJECTED:
		return -ECONNREFUSED;
	case RDMA_CM_EVENT_UNREACHABLE:
		return -ETIMEDOUT;
	case RDMA_CM_EVENT_ADDR_CHANGE:
		return 0;
	default:
		return -ECONNABORTED;
	}
}

/* Release the child's lock meanwhile, because a listener's lock is taken before its children's. */
static void tell_listener(struct rsocket *socket)
{
	struct rsocket *listener = socket->stream->listener;
	bool is_connected = socket->stream->state != STREAM_FAILED;

	socket->stream->listener = NULL;
	mutex_unlock(&socket->lock);
	listener_finish_handshake(listener, socket, is_connected);
	socket_release(listener);
	mutex_lock(&socket->lock);
}

static void take_event(struct rsocket *socket, const struct rdma_cm_event *event)
{
	struct stream *stream = socket->stream;
	int err = stream->state == STREAM_CONNECTING ? advance_handshake(socket, event) : 0;

	if (err)
		fail(socket, err);
	if (event->event == RDMA_CM_EVENT_DISCONNECTED || event->event == RDMA_CM_EVENT_REJECTED ||
	    event->event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
		stream_progress(socket);
		stream_break(socket, event->status == -ETIMEDOUT ? ETIMEDOUT : 0);
		/* A device that is going may never flush. */
		if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
			stream_end(socket, 0);
		if (socket_has_connected(socket))
			rdma_disconnect(socket->id);
	}
	if (stream->listener && stream->state != STREAM_CONNECTING)
		tell_listener(socket);
	else
		stream_reap_orphan(socket);
}

/* connect() on a socket that has started connecting reports how the attempt stands. */
static int connect_again(struct rsocket *socket, const union address *address)
{
	if (socket->stream->state == STREAM_CONNECTING)
		return -EALREADY;
	if (socket->stream->state != STREAM_FAILED)
		return -EISCONN;
	socket->error = 0;
	return -socket->stream->failure;
}

static void progress(struct rsocket *socket)
{
	stream_progress(socket);
	stream_reap_orphan(socket);
}

const struct socket_ops connection_ops = { .connect = connect_again,
					   .shutdown = stream_shutdown,
					   .send = stream_send,
					   .receive = stream_receive,
					   .progress = progress,
					   .arm = stream_arm,
					   .readiness = stream_readiness,
					   .take_event = take_event,
					   .on_readable = stream_take_timeout,
					   .close = stream_close };
