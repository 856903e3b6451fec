/*
 * Data is peeked at on one side, and consumed only once the other side has taken it, so a bridge
 * holds none itself.
 */
#include "preload/sockets/connection.h"

#include <fcntl.h>
#include <netinet/tcp.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/options.h"
#include "preload/sockets/reads.h"
#include "wire/address.h"

/*
 * The program's end holds at most one and a half times its send buffer, and that much of the peer's
 * ring is kept in reserve. So all that the program has written can be sent when it closes or exits,
 * whether or not the peer is reading. The kernel and rsockets both double the size that they are
 * given.
 */
enum {
	OUTWARD_BUFFER = 64 << 10,
	SEND_RESERVE = OUTWARD_BUFFER * 3 / 2,
	RECEIVE_RING = 256 << 10,
	INWARD_BUFFER = 2 << 20,
};

/* Shorter than an rsocket's default, so that the queues of many connections fit in the cache. */
enum { QUEUE_DEPTH = 64 };

enum { CHUNKS_PER_TURN = 8 };

static char buffer[128 << 10];

uint64_t connections_activity;

static void set_reserve(int rsocket, int size)
{
	rsetsockopt(rsocket, SOL_RDMA, RSOCKET_SEND_RESERVE, &size, sizeof(size));
}

int rsocket_like(int fd)
{
	int handle = sys_result(
		rsocket(option_get(fd, SOL_SOCKET, SO_DOMAIN), SOCK_STREAM | RSOCKET_HIDDEN, 0));

	if (handle < 0)
		return handle;
	rsetsockopt(handle, SOL_SOCKET, SO_RCVBUF, &(int){ RECEIVE_RING / 2 }, sizeof(int));
	rsetsockopt(handle, SOL_RDMA, RDMA_SQSIZE, &(int){ QUEUE_DEPTH }, sizeof(int));
	rsetsockopt(handle, SOL_RDMA, RDMA_RQSIZE, &(int){ QUEUE_DEPTH }, sizeof(int));
	set_reserve(handle, SEND_RESERVE);
	options_copy_to_rsocket(fd, handle);
	return handle;
}

void connection_prepare(struct bridge *bridge, int program_end)
{
	option_set(program_end, SOL_SOCKET, SO_SNDBUF, OUTWARD_BUFFER / 2);
	option_set(bridge->end, SOL_SOCKET, SO_SNDBUF, INWARD_BUFFER / 2);
}

size_t fill_send_buffer(int program_end)
{
	size_t total = 0;

	for (int size;
	     (size = sys(sendto, program_end, buffer, sizeof(buffer), MSG_DONTWAIT, NULL, 0)) > 0;)
		total += size;
	return total;
}

static int receive_from_program(const struct bridge *bridge, size_t size, int flags)
{
	return sys(recvfrom, bridge->end, buffer, MIN(size, sizeof(buffer)), flags | MSG_DONTWAIT,
		   NULL, NULL);
}

/*
 * A Unix socket gets ECONNRESET only if its peer closes with unread data, so send a byte from the
 * program's end. That needs a copy of it in this process. Returns whether our end has unread data.
 */
static bool leave_unread_data(const struct bridge *bridge)
{
	int copy =
		sys(fcntl, hint_find(bridge->by_id.key), F_DUPFD_CLOEXEC, (long)descriptor_floor());

	if (copy >= 0 && socket_id(copy) == bridge->by_id.key)
		sys(sendto, copy, "", 1L, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
	sys(close, copy);
	return receive_from_program(bridge, 1, MSG_PEEK) > 0;
}

static void finish(struct bridge *bridge, bool resets)
{
	rshutdown(bridge->rsocket, resets ? RSOCKET_SHUT_RESET : SHUT_RDWR);
	bridge_destroy(bridge);
}

/* End the connection so that both sides get an error, and destroy the bridge. */
static void abort_connection(struct bridge *bridge, int error)
{
	struct label label = { .has_failed_to_connect = bridge->filler, .error = (short)error };

	label.looks_like_end = !leave_unread_data(bridge);
	label_write(bridge->end, &label);
	if (label.looks_like_end && error != ECONNRESET)
		log_warn("the connection with %s broke: %s",
			 address_text(&bridge->label.remote.any).text, strerror(error));
	finish(bridge, true);
}

/* The owner's death also looks like the end of the data. The label marks the true end. */
static void mark_end_of_data(const struct bridge *bridge)
{
	if (!descriptor_is_ours(bridge->end))
		return;
	label_write(bridge->end, &(struct label){ .error = 0 });
	sys(shutdown, bridge->end, SHUT_WR);
}

/* Returns 0, or the -errno that broke the connection. */
static int carry_inward(struct bridge *bridge)
{
	struct direction *inward = &bridge->inward;
	bool was_announced = bridge->is_announced;

	inward->is_blocked = bridge->is_announced = false;
	for (int i = 0; i < CHUNKS_PER_TURN && !inward->is_done && !inward->is_blocked; i++) {
		int sent,
			size = sys_result(rrecv(bridge->rsocket, buffer, sizeof(buffer), MSG_PEEK));

		if (size < 0)
			return size == -EAGAIN ? 0 : size;
		if (!size) {
			inward->is_done = true;
			mark_end_of_data(bridge);
			break;
		}
		if (!was_announced)
			reads_count_delivery(bridge);
		bridge->may_have_queued = true;
		sent = sys_own(sendto, bridge->end, buffer, (long)size, MSG_DONTWAIT | MSG_NOSIGNAL,
			       NULL, 0);
		/* The program has shut down reading, or has closed. */
		if (sent == -EPIPE || sent == -ECONNRESET) {
			bridge->resets_on_close = true;
			sent = size;
		}
		if (sent > 0)
			rrecv(bridge->rsocket, NULL, sent, MSG_TRUNC);
		connections_activity++;
		inward->is_blocked = sent < size;
		if (size < (int)sizeof(buffer))
			break;
	}
	return 0;
}

/* As with TCP, one write to a peer that has closed succeeds, and those after it fail. */
static void refuse_outward(struct bridge *bridge)
{
	sys(shutdown, bridge->end, SHUT_RD);
	while (receive_from_program(bridge, SIZE_MAX, 0) > 0)
		continue;
	bridge->outward.is_done = true;
}

static void carry_outward(struct bridge *bridge)
{
	struct direction *outward = &bridge->outward;

	outward->is_blocked = false;
	for (int i = 0; i < CHUNKS_PER_TURN && !outward->is_done && !outward->is_blocked; i++) {
		int sent, size = receive_from_program(bridge, SIZE_MAX, MSG_PEEK);

		bridge->resets_on_close |= size == -ECONNRESET;
		outward->is_done = !size || size == -ECONNRESET;
		if (size <= 0)
			return;
		sent = sys_result(rsend(bridge->rsocket, buffer, size, 0));
		connections_activity += sent > 0;
		if (sent > 0)
			receive_from_program(bridge, sent, 0);
		if (sent < 0 && sent != -EAGAIN)
			refuse_outward(bridge);
		else
			outward->is_blocked = sent < size;
	}
}

/* EPOLLHUP alone keeps an rsocket armed, so that it goes on returning credits. */
static void update_awaited(struct bridge *bridge)
{
	const struct direction *inward = &bridge->inward, *outward = &bridge->outward;
	uint32_t at_end = EPOLLHUP, at_rsocket = EPOLLHUP;

	if (inward->is_blocked)
		at_end |= EPOLLOUT;
	else if (!inward->is_done)
		at_rsocket |= EPOLLIN;
	if (outward->is_blocked)
		at_rsocket |= EPOLLOUT;
	else if (!outward->is_done)
		at_end |= EPOLLIN;
	if (bridge->is_closed && outward->is_blocked)
		at_end = 0;
	if (list_is_linked(&bridge->in_polled) || (bridge->is_peer_gone && !outward->is_blocked))
		at_rsocket = 0;
	bridge_await(bridge, BRIDGE_END, at_end);
	bridge_await(bridge, BRIDGE_RSOCKET, at_rsocket);
}

/* Our end has an error if the program closed with unread data, which resets a TCP connection. */
static short check_program_end(struct bridge *bridge)
{
	short events = poll_now(bridge->end, POLLIN);

	bridge->resets_on_close |= events & POLLERR;
	if (events & POLLHUP && !bridge->is_closed) {
		bridge->is_closed = true;
		set_reserve(bridge->rsocket, 0);
	}
	return events;
}

bool rsocket_lacks_peer(int rsocket)
{
	return rgetpeername(rsocket, NULL, NULL) && errno == ENOTCONN;
}

/* Returns -EAGAIN while the handshake goes on, then 0 or the -errno of its failure. */
static int finish_connecting(struct bridge *bridge)
{
	int size = 1;

	if (rsocket_lacks_peer(bridge->rsocket) &&
	    rpoll(&(struct pollfd){ bridge->rsocket, POLLOUT }, 1, 0) <= 0)
		return -EAGAIN;
	if (rsocket_lacks_peer(bridge->rsocket))
		return sys_result(rrecv(bridge->rsocket, buffer, 1, 0));
	for (; bridge->filler && size > 0; bridge->filler -= MAX(size, 0))
		size = receive_from_program(bridge, bridge->filler, 0);
	return 0;
}

/*
 * After the end of its data the peer may still close or reset. A reset makes writes fail at once.
 * After a close, one more write succeeds.
 */
static void check_peer(struct bridge *bridge)
{
	struct pollfd peer = { bridge->rsocket };

	if (bridge->is_peer_gone || rpoll(&peer, 1, 0) <= 0)
		return;
	bridge->is_peer_gone = true;
	if (peer.revents & POLLERR)
		refuse_outward(bridge);
}

static void serve(struct bridge *bridge)
{
	bool was_sending = !bridge->outward.is_done;
	short events;
	int err;

	if (!descriptor_is_ours(bridge->end)) {
		log_warn("the program closed a descriptor of ours, so the connection with %s is "
			 "reset",
			 address_text(&bridge->label.remote.any).text);
		finish(bridge, true);
		return;
	}
	events = check_program_end(bridge);
	err = bridge->filler ? finish_connecting(bridge) : 0;
	if (err == -EAGAIN && !bridge->is_closed) {
		bridge_await(bridge, BRIDGE_END, EPOLLHUP);
		bridge_await(bridge, BRIDGE_RSOCKET, EPOLLOUT);
		return;
	}
	if (!err)
		err = carry_inward(bridge);
	if (err) {
		abort_connection(bridge, bridge->is_closed ? ECONNRESET : -err);
		return;
	}
	if (bridge->inward.is_done)
		check_peer(bridge);
	if (events & POLLIN)
		carry_outward(bridge);
	if (was_sending && bridge->outward.is_done)
		check_program_end(bridge);
	if (bridge->outward.is_done && bridge->is_closed) {
		finish(bridge, bridge->resets_on_close || bridge->has_zero_linger);
		return;
	}
	if (was_sending && bridge->outward.is_done)
		rshutdown(bridge->rsocket, SHUT_WR);
	/* An error is reported after the unread data. Clear it, or it would keep waking us. */
	if (bridge->inward.is_blocked)
		rgetsockopt(bridge->rsocket, SOL_SOCKET, SO_ERROR, &err,
			    &(socklen_t){ sizeof(err) });
	update_awaited(bridge);
}

static void poll_rsocket(struct bridge *bridge)
{
	if (bridge->outward.is_blocked || (!bridge->inward.is_blocked && carry_inward(bridge)))
		serve(bridge);
	else
		update_awaited(bridge);
}

struct bridge connection_model(int rsocket)
{
	struct bridge model = { .serve = serve, .poll = poll_rsocket, .rsocket = rsocket };

	rfcntl(rsocket, F_SETFL, O_NONBLOCK);
	rgetsockname(rsocket, &model.label.local.any, &(socklen_t){ sizeof(model.label.local) });
	rgetpeername(rsocket, &model.label.remote.any, &(socklen_t){ sizeof(model.label.remote) });
	return model;
}

static void flush(struct bridge *bridge)
{
	uint64_t id = bridge->by_id.key; /* serve() may destroy the bridge */

	set_reserve(bridge->rsocket, 0);
	serve(bridge);
	if (bridge_find(id) && !bridge->is_closed)
		set_reserve(bridge->rsocket, SEND_RESERVE);
}

void connections_flush(void)
{
	bridges_each(is_connection, flush);
}
