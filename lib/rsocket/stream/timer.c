/* A stream's timer. It limits the wait for an answer to a connect, and then runs SO_KEEPALIVE. */
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "rsocket/service.h"
#include "rsocket/stream/stream.h"

static int start(struct rsocket *socket, uint64_t delay_ns)
{
	struct stream *stream = socket->stream;

	if (stream->timer_fd < 0)
		stream->timer_fd = descriptor_adopt(
			sys(timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	if (stream->timer_fd < 0)
		return stream->timer_fd;
	if (!descriptor_is_ours(stream->timer_fd))
		return -EBADF;
	timerfd_settime(stream->timer_fd, 0,
			&(struct itimerspec){ .it_value = clock_timespec(delay_ns) }, NULL);
	return service_await_readable(socket, stream->timer_fd);
}

int stream_limit_handshake(struct rsocket *socket)
{
	return socket->options.answer_ms ? start(socket, socket->options.answer_ms * NS_PER_MS) : 0;
}

int keepalive_update(struct rsocket *socket)
{
	const struct options *options = &socket->options;
	struct stream *stream = socket->stream;
	int delay_s;

	if (socket->ops != &connection_ops || socket->fd < 0 || stream->state != STREAM_CONNECTED)
		return 0;
	if (!options->keeps_alive) {
		descriptor_close(stream->timer_fd);
		stream->timer_fd = -1;
		return 0;
	}
	delay_s = stream->probe_count ? options->keepalive_interval_s : options->keepalive_idle_s;
	return start(socket, delay_s * NS_PER_S);
}

/* A probe is an empty WRITE. Any send that is outstanding serves as one, since it needs an ACK. */
static void probe(struct rsocket *socket)
{
	struct stream *stream = socket->stream;

	if (stream->probe_count && stream->has_heard_peer)
		stream->probe_count = 0;
	else if (stream->probe_count++ >= socket->options.keepalive_count)
		stream_break(socket, ETIMEDOUT);
	else if (send_ring_is_empty(&stream->send_ring) && !stream->awaits_first_message)
		send_ring_write_control(&stream->send_ring, NULL, 0, &(struct target){ 0 },
					NO_MESSAGE);
	stream->has_heard_peer = false;
	keepalive_update(socket);
}

void stream_take_timeout(struct rsocket *socket)
{
	struct stream *stream = socket->stream;

	if (sys_own(read, stream->timer_fd, &(uint64_t){ 0 }, sizeof(uint64_t)) <= 0)
		return;
	stream_progress(socket);
	if (stream->state == STREAM_CONNECTING)
		connection_abandon(socket);
	else if (stream->state == STREAM_CONNECTED)
		probe(socket);
}
