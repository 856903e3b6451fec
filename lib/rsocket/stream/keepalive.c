/* SO_KEEPALIVE: a periodic empty WRITE, which breaks the connection if it is not acknowledged. */
#include <sys/timerfd.h>

#include "base/descriptor.h"
#include "rsocket/service.h"
#include "rsocket/stream/stream.h"

int keepalive_update(struct rsocket *socket)
{
	time_t interval_s = socket->options.keeps_alive ? socket->options.keepalive_idle_s : 0;
	struct stream *stream = socket->stream;

	if (socket->ops != &connection_ops || socket->fd < 0 ||
	    (!interval_s && stream->keepalive_fd < 0))
		return 0;
	if (stream->keepalive_fd < 0)
		stream->keepalive_fd =
			descriptor_adopt(sys(timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC));
	if (stream->keepalive_fd < 0)
		return stream->keepalive_fd;
	if (!descriptor_is_ours(stream->keepalive_fd))
		return -EBADF;
	timerfd_settime(stream->keepalive_fd, 0,
			&(struct itimerspec){ .it_value.tv_sec = interval_s }, NULL);
	return service_watch_readable(socket, stream->keepalive_fd);
}

/* No probe is needed while a send is outstanding, since that send needs an ACK too. */
void keepalive_send(struct rsocket *socket)
{
	struct stream *stream = socket->stream;

	stream_progress(socket);
	if (stream->state == STREAM_CONNECTED && send_ring_is_empty(&stream->send_ring))
		send_ring_write_control(&stream->send_ring, NULL, 0, &(struct target){ 0 },
					NO_MESSAGE);
	if (stream->state <= STREAM_CONNECTED)
		keepalive_update(socket);
}
