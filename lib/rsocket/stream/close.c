/*
 * Shutting down and closing a connection. Sent data has to reach the peer's device before the QP is
 * destroyed. A stopped peer must not block the program, so each wait for delivery has a limit.
 */
#include "base/clock.h"
#include "rsocket/stream/stream.h"
#include "rsocket/wait.h"

#define LINGER_NS (2 * NS_PER_S)

static bool has_delivered(const struct stream *stream)
{
	bool has_unsent_disconnect =
		stream->stops_reading && stream->stops_writing && !stream->has_sent_disconnect;

	return stream->state != STREAM_CONNECTED ||
	       (!has_unsent_disconnect && send_ring_is_empty(&stream->send_ring));
}

static int deliver(struct rsocket *socket, void *unused)
{
	stream_progress(socket);
	return has_delivered(socket->stream) ? 0 : -EAGAIN;
}

static void stop_both_ways(struct rsocket *socket, void *unused)
{
	if (socket->ops != &connection_ops)
		return;
	socket->stream->stops_reading = socket->stream->stops_writing = true;
	stream_progress(socket);
}

static void linger(struct rsocket *socket, void *deadline_ns)
{
	while (socket->ops == &connection_ops &&
	       wait_until(socket, deliver, NULL, *(uint64_t *)deadline_ns) == -EINTR)
		continue;
}

int stream_shutdown(struct rsocket *socket, int how)
{
	struct stream *stream = socket->stream;

	if (stream->state == STREAM_CONNECTING || stream->state == STREAM_FAILED)
		return -ENOTCONN;
	stream->resets |= how == RSOCKET_SHUT_RESET;
	stream->stops_reading |= how != SHUT_WR;
	stream->stops_writing |= how != SHUT_RD;
	stream_progress(socket);
	socket_notify(socket);
	return 0;
}

void stream_reap_orphan(struct rsocket *socket)
{
	if (!socket->stream->is_orphan)
		return;
	if (!socket->is_armed)
		socket_arm(socket);
	if (deliver(socket, NULL))
		return;
	stream_destroy(socket);
	socket_release(socket);
}

void stream_close(struct rsocket *socket)
{
	const struct linger *option = &socket->options.linger;
	uint64_t deadline_ns =
		clock_now_ns() + (option->l_onoff ? option->l_linger * NS_PER_S : LINGER_NS);

	if (option->l_onoff && !option->l_linger) {
		stream_destroy(socket);
		return;
	}
	stop_both_ways(socket, NULL);
	if (option->l_onoff || !socket->options.is_nonblocking)
		linger(socket, &deadline_ns);
	socket->stream->is_orphan = true;
	socket_hold(socket);
	stream_reap_orphan(socket);
}

static void linger_and_reap(struct rsocket *socket, void *deadline_ns)
{
	linger(socket, deadline_ns);
	if (socket->ops == &connection_ops && !socket->has_ended)
		stream_reap_orphan(socket);
}

void streams_await_delivery(uint64_t timeout_ns)
{
	sockets_each(linger_and_reap, &(uint64_t){ clock_now_ns() + timeout_ns });
}

/* Like TCP, deliver data that was written just before exit. The CM sends its DREQs after this. */
__attribute__((destructor)) static void deliver_at_exit(void)
{
	sockets_each(stop_both_ways, NULL);
	streams_await_delivery(LINGER_NS);
}
