/* Sending data to the peer's receive ring, and reading data from ours. */
#include "rsocket/stream/stream.h"

/* A mapping has to reach the peer ahead of any data that follows it. */
static uint32_t room_to_send(struct rsocket *socket)
{
	struct stream *stream = socket->stream;
	struct target *slots = stream->receive_area->slots;
	/* The reserve leaves at least a quarter of the peer's buffer, even if that is small. */
	uint32_t reserve =
		MIN((uint32_t)socket->options.send_reserve, stream->theirs.buffer.length / 4 * 3);
	uint32_t room = flow_room(&stream->flow, slots);

	if (!list_is_empty(&stream->unpublished) || stream->awaits_first_message)
		return 0;
	return MIN(flow_room_outside_reserve(&stream->flow, slots, room, reserve),
		   send_ring_room(&stream->send_ring));
}

int stream_send(struct rsocket *socket, struct transfer *transfer)
{
	struct stream *stream = socket->stream;
	struct cursor *data = &transfer->data;
	int err;

	/*
	 * Poll the CQ only when the data does not fit without doing so; or for librspreload, which
	 * has to know whether a write came after the peer's close.
	 */
	if (!stream_check_writable(stream) &&
	    (socket->is_hidden || room_to_send(socket) < data->left))
		stream_progress(socket);
	while (!(err = stream_check_writable(stream)) && data->left) {
		uint32_t size = MIN(room_to_send(socket), data->left);

		if (!size)
			return -EAGAIN;
		if (send_ring_write(&stream->send_ring, data, size, &stream->flow.target,
				    message_make(MESSAGE_DATA, size)))
			stream_break(socket, ECONNRESET);
		flow_sent(&stream->flow, size);
	}
	return err;
}

static bool is_at_end(const struct stream *stream)
{
	return stream->flow.has_all_data || stream->stops_reading || stream->state >= STREAM_OVER;
}

/* With MSG_TRUNC the data is discarded, as TCP's is. */
static void copy_out(const struct stream *stream, struct transfer *transfer, uint64_t position,
		     size_t size)
{
	size_t offset = position % stream->flow.ring_size;
	size_t first = MIN(size, stream->flow.ring_size - offset);

	if (transfer->flags & MSG_TRUNC) {
		cursor_skip(&transfer->data, size);
		return;
	}
	cursor_write(&transfer->data, stream->ring + offset, first);
	cursor_write(&transfer->data, stream->ring, size - first);
}

/* Returns false if there was no data. Flushing control messages may poll in more data. */
static bool take_some(struct rsocket *socket, struct transfer *transfer)
{
	struct flow *flow = &socket->stream->flow;
	bool peeks = transfer->flags & MSG_PEEK;
	uint64_t position = flow->read + (peeks ? transfer->data.done : 0);
	size_t size = MIN(flow->received - MIN(position, flow->received), transfer->data.left);

	if (!size)
		return false;
	copy_out(socket->stream, transfer, position, size);
	if (!peeks) {
		flow->read += size;
		stream_flush_control(socket);
	}
	return true;
}

int stream_receive(struct rsocket *socket, struct transfer *transfer)
{
	const struct stream *stream = socket->stream;
	const struct cursor *data = &transfer->data;

	if (stream->flow.received - stream->flow.read < data->done + data->left)
		stream_progress(socket);
	while (take_some(socket, transfer))
		continue;
	if (!data->left || (data->done && !(transfer->flags & MSG_WAITALL)))
		return 0;
	if (!is_at_end(stream))
		return -EAGAIN;
	return stream->flow.has_all_data ? 0 : -stream->failure;
}

/* A socket counts as ready for a call that would fail at once. */
short stream_readiness(struct rsocket *socket)
{
	struct stream *stream = socket->stream;
	bool has_data = stream->flow.received > stream->flow.read;
	int events = 0, err = stream_check_writable(stream);

	if (stream->state == STREAM_FAILED)
		return POLLOUT | POLLERR;
	if (has_data || is_at_end(stream))
		events |= POLLIN | POLLRDNORM;
	if (is_at_end(stream))
		events |= POLLRDHUP;
	if (err ? err != -EAGAIN : room_to_send(socket) > 0)
		events |= POLLOUT | POLLWRNORM;
	/* Programs stop reading at POLLHUP, so report it only after all data is read. */
	if (!has_data &&
	    (stream->state == STREAM_OVER || (stream->stops_writing && is_at_end(stream))))
		events |= POLLHUP;
	return (short)(events | (socket->error ? POLLERR : 0));
}
