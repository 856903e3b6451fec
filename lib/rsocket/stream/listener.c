/*
 * Listening. As with TCP, connections are made before the program accepts them, up to the backlog.
 * Requests beyond that wait unanswered, and cost no buffers.
 */
#include <assert.h>
#include <stdlib.h>

#include "rsocket/service.h"
#include "rsocket/stream/stream.h"
#include "rsocket/wait.h"

enum { MAX_WAITING = 4096 };

/* Each list holds a reference to each of its sockets. */
struct listener {
	struct list waiting, connecting, ready;
	unsigned waiting_count, admitted_count, backlog;
};

/* The peer of a connection that was never accepted reads ECONNRESET, as with TCP. */
static void discard(struct rsocket *child)
{
	mutex_lock_nested(&child->lock);
	child->is_closed = true;
	stream_destroy(child);
	socket_leave(child, 0);
}

static struct rsocket *pop(struct list *list)
{
	struct list *node = list_pop(list);

	return node ? container_of(node, struct rsocket, in_listener) : NULL;
}

static void admit(struct listener *listener)
{
	struct rsocket *child;

	while (listener->admitted_count <= listener->backlog && (child = pop(&listener->waiting))) {
		int err;

		listener->waiting_count--;
		mutex_lock_nested(&child->lock);
		err = connection_accept(child);
		mutex_unlock(&child->lock);
		if (err) {
			discard(child);
		} else {
			list_append(&listener->connecting, &child->in_listener);
			listener->admitted_count++;
		}
	}
}

static struct rsocket *new_child(struct rsocket *socket, const struct rdma_cm_event *request)
{
	const struct rdma_conn_param *param = &request->param.conn;
	size_t offset = connection_hello_offset(socket);
	struct rsocket *child;
	struct hello hello;

	if (socket->listener->waiting_count == MAX_WAITING || param->private_data_len < offset ||
	    !hello_decode(&hello, (const uint8_t *)param->private_data + offset,
			  param->private_data_len - offset))
		return NULL;
	child = socket_new(&unconnected_ops, socket->family, SOCK_STREAM);
	if (!child)
		return NULL;
	if (service_attach(child) || connection_init(child)) {
		socket_end(child);
		socket_leave(child, 0);
		return NULL;
	}
	child->options = socket->options;
	child->options.is_nonblocking = false;
	child->is_hidden = socket->is_hidden;
	child->id = request->id;
	child->id->context = child;
	socket_read_addresses(child);
	child->stream->theirs = hello;
	child->stream->listener = socket;
	socket_hold(socket);
	mutex_unlock(&child->lock);
	return child;
}

static void take_event(struct rsocket *socket, const struct rdma_cm_event *event)
{
	struct listener *listener = socket->listener;
	struct rsocket *child;

	if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		socket->error = ENODEV;
	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return;
	child = new_child(socket, event);
	if (!child) {
		rdma_destroy_id(event->id);
		return;
	}
	list_append(&listener->waiting, &child->in_listener);
	listener->waiting_count++;
	admit(listener);
}

/* If the listener has been closed, it has already discarded the child. */
void listener_finish_handshake(struct rsocket *socket, struct rsocket *child, bool is_connected)
{
	mutex_lock(&socket->lock);
	if (!socket->has_ended) {
		assert(socket->listener->admitted_count > 0);
		list_remove(&child->in_listener);
		if (is_connected) {
			list_append(&socket->listener->ready, &child->in_listener);
			socket_notify(socket);
		} else {
			discard(child);
			socket->listener->admitted_count--;
			admit(socket->listener);
		}
	}
	mutex_unlock(&socket->lock);
}

static short readiness(struct rsocket *socket)
{
	return (short)((list_is_empty(&socket->listener->ready) ? 0 : POLLIN | POLLRDNORM) |
		       (socket->error ? POLLERR : 0));
}

static void close_listener(struct rsocket *socket)
{
	struct listener *listener = socket->listener;
	struct rsocket *child;

	while ((child = pop(&listener->waiting)) || (child = pop(&listener->connecting)) ||
	       (child = pop(&listener->ready)))
		discard(child);
	free(listener);
	socket_end(socket);
}

const struct socket_ops listener_ops = { .readiness = readiness,
					 .take_event = take_event,
					 .close = close_listener };

static int start_listening(struct rsocket *socket)
{
	int err =
		address_port(&socket->local.any) ? 0 : unconnected_ops.bind(socket, &socket->local);
	struct listener *listener = err ? NULL : calloc(1, sizeof(*listener));

	if (!listener)
		return err ? err : -ENOMEM;
	if (rdma_listen(socket->id, 0)) {
		err = last_error();
		free(listener);
		return err;
	}
	list_init(&listener->waiting);
	list_init(&listener->connecting);
	list_init(&listener->ready);
	socket->listener = listener;
	socket->ops = &listener_ops;
	return 0;
}

EXPORT int rlisten(int fd, int backlog)
{
	struct rsocket *socket = socket_enter(fd);
	int err = 0;

	if (!socket)
		return -1;
	if (socket->ops == &unconnected_ops)
		err = start_listening(socket);
	else if (socket->ops != &listener_ops)
		err = socket->type == SOCK_STREAM ? -EINVAL : -EOPNOTSUPP;
	if (!err) {
		socket->listener->backlog = MIN((unsigned)backlog, SOMAXCONN);
		admit(socket->listener);
	}
	return (int)socket_leave(socket, err);
}

/* If no descriptor can be had, the connection stays queued. */
static int take_ready(struct rsocket *socket, void *peer)
{
	struct listener *listener = socket->listener;
	struct rsocket *child;
	int fd;

	if (list_is_empty(&listener->ready))
		return socket->error ? -socket->error : -EAGAIN;
	child = container_of(listener->ready.next, struct rsocket, in_listener);
	mutex_lock_nested(&child->lock);
	*(union address *)peer = child->remote;
	fd = socket_publish_anew(child);
	if (fd >= 0) {
		list_remove(&child->in_listener);
		listener->admitted_count--;
		keepalive_update(child);
	}
	mutex_unlock(&child->lock);
	admit(listener);
	return fd;
}

EXPORT int raccept(int fd, struct sockaddr *addr, socklen_t *addrlen)
{
	struct rsocket *socket = socket_enter(fd);
	union address peer;
	int result;

	if (!socket)
		return -1;
	if (socket->ops != &listener_ops)
		return (int)socket_leave(socket,
					 socket->type == SOCK_STREAM ? -EINVAL : -EOPNOTSUPP);
	result = wait_until(socket, take_ready, &peer,
			    wait_deadline(socket, 0, &socket->options.receive_timeout));
	if (result >= 0)
		address_give(&peer, addr, addrlen);
	return (int)socket_leave(socket, result);
}
