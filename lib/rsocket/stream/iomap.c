/* Direct placement: buffers that the peer writes to by offset, without a message. */
#include <byteswap.h>
#include <stdlib.h>

#include "rsocket/stream/stream.h"
#include "rsocket/wait.h"

enum { LOCAL_ONLY = -1 };

struct mapping {
	struct list in_stream; /* in the order of their slots */
	struct list in_unpublished;
	struct ibv_mr *mr;
	uint64_t offset;
	int slot; /* in the peer's map, or LOCAL_ONLY */
};

static void unmap(struct mapping *mapping)
{
	list_remove(&mapping->in_stream);
	list_remove(&mapping->in_unpublished);
	ibv_dereg_mr(mapping->mr);
	free(mapping);
}

void iomap_clear(struct stream *stream)
{
	list_for_each_entry(struct mapping, mapping, &stream->mappings, in_stream)
		unmap(mapping);
}

int iomap_publish(struct stream *stream)
{
	const struct mapping *mapping =
		container_of(list_pop(&stream->unpublished), struct mapping, in_unpublished);
	const struct ibv_mr *mr = mapping->mr;
	bool swaps_bytes = stream->theirs.swaps_bytes;
	struct mapped_target entry = { swaps_bytes ? bswap_64(mapping->offset) : mapping->offset,
				       target_for((struct target){ (uintptr_t)mr->addr, mr->rkey,
								   mr->length },
						  swaps_bytes) };
	struct target slot = stream->theirs.slots;

	slot.address += slot.length * sizeof(struct target) + mapping->slot * sizeof(entry);
	stream->flow.sent++;
	return send_ring_write_control(&stream->send_ring, &entry, sizeof(entry), &slot,
				       message_make(MESSAGE_MAP, mapping->slot));
}

/* Returns the lowest free slot, and sets *place to the node before which its mapping belongs. */
static int free_slot(struct stream *stream, struct list **place)
{
	int slot = 0;

	for (*place = stream->mappings.next; *place != &stream->mappings; *place = (*place)->next) {
		int taken = container_of(*place, struct mapping, in_stream)->slot;

		if (taken > slot)
			break;
		slot += taken == slot;
	}
	return slot;
}

static int map(struct rsocket *socket, void *buffer, size_t length, bool is_remote, uint64_t offset)
{
	struct stream *stream = socket->stream;
	struct list *place = stream->mappings.next;
	int slot = is_remote ? free_slot(stream, &place) : LOCAL_ONLY;
	struct mapping *mapping =
		slot < (int)stream->theirs.map_slots ? malloc(sizeof(*mapping)) : NULL;
	struct ibv_mr *mr;

	if (!mapping)
		return -ENOMEM;
	mr = ibv_reg_mr(socket->id->pd, buffer, length,
			IBV_ACCESS_LOCAL_WRITE | (is_remote ? IBV_ACCESS_REMOTE_WRITE : 0));
	if (!mr) {
		free(mapping);
		return last_error();
	}
	*mapping = (struct mapping){ .mr = mr, .offset = offset, .slot = slot };
	list_append(place, &mapping->in_stream);
	if (is_remote)
		list_append(&stream->unpublished, &mapping->in_unpublished);
	stream_flush_control(socket);
	return 0;
}

EXPORT off_t riomap(int fd, void *buf, size_t len, int prot, int flags, off_t offset)
{
	struct rsocket *socket = socket_enter(fd);
	int err = -EINVAL;

	if (!socket)
		return -1;
	if (offset == -1)
		offset = (off_t)(uintptr_t)buf;
	if (socket_has_connected(socket) && !(prot & ~PROT_WRITE) && len <= UINT32_MAX)
		err = map(socket, buf, len, prot, offset);
	return socket_leave(socket, err) ? -1 : offset;
}

EXPORT int riounmap(int fd, void *buf, size_t len)
{
	struct rsocket *socket = socket_enter(fd);

	if (!socket)
		return -1;
	if (socket_has_connected(socket))
		list_for_each_entry(struct mapping, mapping, &socket->stream->mappings, in_stream) {
			if (mapping->mr->addr == buf && mapping->mr->length == len) {
				unmap(mapping);
				return (int)socket_leave(socket, 0);
			}
		}
	return (int)socket_leave(socket, -EINVAL);
}

struct placement {
	struct cursor data;
	uint64_t offset; /* of its first byte */
};

/* Returns the peer's mapping from @offset onwards. Its length is 0 if nothing is mapped there. */
static struct target target_at(const struct rsocket *socket, uint64_t offset)
{
	for (int i = 0; i < socket->options.map_slots; i++) {
		struct mapped_target entry =
			*(volatile struct mapped_target *)&socket->stream->receive_area->map[i];
		uint64_t within = offset - entry.offset;

		if (offset >= entry.offset && within < entry.target.length)
			return (struct target){ entry.target.address + within, entry.target.key,
						entry.target.length - within };
	}
	return (struct target){ 0 };
}

static int place(struct rsocket *socket, void *argument)
{
	struct placement *placement = argument;
	struct stream *stream = socket->stream;
	struct cursor *data = &placement->data;
	int err;

	stream_progress(socket);
	while (!(err = stream_check_writable(stream)) && data->left) {
		struct target to = target_at(socket, placement->offset + data->done);
		uint32_t size = MIN(MIN(send_ring_room(&stream->send_ring), to.length), data->left);

		if (!size)
			return to.length ? -EAGAIN : -EINVAL;
		if (send_ring_write(&stream->send_ring, data, size, &to, NO_MESSAGE))
			stream_break(socket, ECONNRESET);
	}
	return err;
}

EXPORT size_t riowrite(int fd, const void *buf, size_t count, off_t offset, int flags)
{
	struct rsocket *socket = socket_enter(fd);
	struct iovec whole = { (void *)buf, count };
	struct placement placement = { .offset = offset };
	int err;

	if (!socket)
		return -1;
	err = socket->ops == &connection_ops ? cursor_init(&placement.data, &whole, 1) : -ENOTCONN;
	if (!err)
		err = wait_until(socket, place, &placement,
				 wait_deadline(socket, flags, &socket->options.send_timeout));
	return socket_leave(socket, placement.data.done ? (ssize_t)placement.data.done : err);
}
