/*
 * Shutting down and closing a connection. Sent data has to reach the peer's device before the QP is
 * destroyed. rclose() leaves that to the service thread after a while, but exit() has to wait.
 */
#include "base/clock.h"
#include "base/postpone.h"
#include "rsocket/service.h"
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

static void stop_both_ways(struct rsocket *socket)
{
	socket->stream->stops_reading = socket->stream->stops_writing = true;
	stream_progress(socket);
}

/* Returns -EAGAIN if something is still undelivered at the deadline. */
static int linger(struct rsocket *socket, uint64_t deadline_ns)
{
	int err;

	while ((err = wait_until(socket, deliver, NULL, deadline_ns)) == -EINTR)
		continue;
	return err;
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
	stop_both_ways(socket);
	if (option->l_onoff || !socket->options.is_nonblocking)
		linger(socket, deadline_ns);
	socket->stream->is_orphan = true;
	socket_hold(socket);
	stream_reap_orphan(socket);
}

struct delivery {
	uint64_t deadline_ns;
	bool is_unfinished;
};

/*
 * If a stopped peer has all of the data, and lacks only the message that ends it, an exiting
 * program waits only briefly. librspreload can wait in the background, so it waits for that message
 * too.
 */
static void linger_and_reap(struct rsocket *socket, void *argument)
{
	struct delivery *delivery = argument;
	bool matters;

	if (socket->ops != &connection_ops)
		return;
	matters = socket->is_hidden || send_ring_has_data(&socket->stream->send_ring);
	delivery->is_unfinished |= linger(socket, delivery->deadline_ns) == -EAGAIN && matters;
	if (!socket->has_ended)
		stream_reap_orphan(socket);
}

int streams_await_delivery(uint64_t timeout_ns)
{
	struct delivery delivery = { clock_now_ns() + timeout_ns };

	if (!sockets_each(linger_and_reap, &delivery) || call_is_reentrant() ||
	    !service_is_intact())
		return -EDEADLK;
	return delivery.is_unfinished;
}

/*
 * Hidden sockets are left to librspreload, which may still have data for them. A connection that
 * was never accepted has no descriptor, and is left to be reset.
 */
static void end_at_exit(struct rsocket *socket, void *unused)
{
	if (socket->ops == &connection_ops && !socket->is_hidden && socket->fd >= 0)
		stop_both_ways(socket);
}

/* Like TCP, deliver data that was written just before exit. The CM sends its DREQs after this. */
__attribute__((destructor)) static void deliver_at_exit(void)
{
	if (fork_was_unseen())
		return;
	sockets_each(end_at_exit, NULL);
	while (streams_await_delivery(LINGER_NS) > 0)
		continue;
}
