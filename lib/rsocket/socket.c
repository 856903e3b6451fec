#include "rsocket/socket.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/fork.h"
#include "rsocket/service.h"

/* The handles of hidden sockets follow the descriptors in the table. */
enum { MAX_DESCRIPTORS = 1 << 20, TABLE_SIZE = 2 * MAX_DESCRIPTORS };

/* Guards the next three. */
static struct mutex table_lock = MUTEX_INIT(MUTEX_RSOCKET_TABLE);
static struct rsocket *_Atomic table[TABLE_SIZE];
static int first_free_handle = MAX_DESCRIPTORS; /* no lower handle is free */
static struct list all = LIST_INIT(all);

/* Destroying an inherited socket's RDMA objects would harm the parent, so a child keeps them. */
static struct list inherited = LIST_INIT(inherited);

_Thread_local bool sockets_go_to_child;

struct rsocket *socket_new(const struct socket_ops *ops, int family, int type)
{
	struct rsocket *socket = malloc(sizeof(*socket));

	if (!socket)
		return NULL;
	*socket = (struct rsocket){ .lock = MUTEX_INIT(type ? MUTEX_RSOCKET : MUTEX_REPOLL_SET),
				    .references = 1,
				    .ops = ops,
				    .fd = -1,
				    .family = family,
				    .type = type,
				    .options = default_options,
				    .local.any.sa_family = family };
	list_init(&socket->waiters);
	mutex_lock_nested(&socket->lock);
	mutex_lock(&table_lock);
	list_append(&all, &socket->in_all);
	mutex_unlock(&table_lock);
	return socket;
}

void socket_hold(struct rsocket *socket)
{
	socket->references++;
}

void socket_release(struct rsocket *socket)
{
	if (--socket->references)
		return;
	assert(socket->has_ended && list_is_empty(&socket->waiters));
	free(socket);
}

int socket_publish(struct rsocket *socket, int fd)
{
	if (fd >= MAX_DESCRIPTORS) {
		sys(close, fd);
		return -EMFILE;
	}
	if (fd >= 0) {
		socket->fd = fd;
		table[fd] = socket;
	}
	return fd;
}

int socket_publish_anew(struct rsocket *socket)
{
	int handle;

	if (!socket->is_hidden)
		return socket_publish(socket, sys(eventfd2, 0, EFD_CLOEXEC));
	mutex_lock(&table_lock);
	while (first_free_handle < TABLE_SIZE && table[first_free_handle])
		first_free_handle++;
	handle = first_free_handle < TABLE_SIZE ? first_free_handle : -EMFILE;
	if (handle >= 0) {
		socket->fd = handle;
		table[handle] = socket;
	}
	mutex_unlock(&table_lock);
	return handle;
}

bool socket_exists(int fd)
{
	return fd >= 0 && fd < TABLE_SIZE && table[fd];
}

/* An ordinary descriptor is recognised without taking the lock. */
static struct rsocket *look_up(int fd, bool withdraws)
{
	struct rsocket *socket;

	if (!socket_exists(fd))
		return NULL;
	mutex_lock(&table_lock);
	socket = table[fd];
	if (withdraws && fd >= MAX_DESCRIPTORS)
		first_free_handle = MIN(first_free_handle, fd);
	if (withdraws)
		table[fd] = NULL;
	else if (socket)
		socket_hold(socket);
	mutex_unlock(&table_lock);
	return socket;
}

struct rsocket *socket_find(int fd)
{
	return look_up(fd, false);
}

struct rsocket *socket_enter(int fd)
{
	struct rsocket *socket = socket_find(fd);

	if (socket && !socket->is_inherited) {
		mutex_lock(&socket->lock);
		if (!socket->is_closed)
			return socket;
		mutex_unlock(&socket->lock);
	}
	if (socket)
		socket_release(socket);
	errno = EBADF;
	return NULL;
}

ssize_t socket_leave(struct rsocket *socket, ssize_t result)
{
	mutex_unlock(&socket->lock);
	socket_release(socket);
	return sys_return(result);
}

int socket_finish_opening(struct rsocket *socket, int fd)
{
	if (fd < 0)
		socket->ops->close(socket);
	else
		socket_hold(socket);
	return (int)socket_leave(socket, fd);
}

void socket_notify(struct rsocket *socket)
{
	list_for_each_entry(struct waiter, waiter, &socket->waiters, in_socket)
		waiter->wake(waiter);
}

void socket_end(struct rsocket *socket)
{
	assert(!socket->has_ended);
	if (socket->id)
		rdma_destroy_id(socket->id);
	socket->id = NULL;
	socket->has_ended = true;
	service_detach(socket);
	mutex_lock(&table_lock);
	list_remove(&socket->in_all);
	mutex_unlock(&table_lock);
}

void socket_arm(struct rsocket *socket)
{
	if (socket->ops->arm)
		socket->ops->arm(socket);
	socket->is_armed = true;
}

static short look(struct rsocket *socket, short events)
{
	if (socket->ops->progress)
		socket->ops->progress(socket);
	return (short)(socket->ops->readiness(socket) & (events | POLLERR | POLLHUP));
}

short socket_poll(struct rsocket *socket, short events, bool arm)
{
	short ready;

	if (socket->is_closed)
		return POLLNVAL;
	ready = look(socket, events);
	if (ready || !arm || socket->is_armed)
		return ready;
	socket_arm(socket);
	return look(socket, events);
}

static int close_inherited(int fd)
{
	struct rsocket *socket = socket_find(fd);

	if (socket && socket->is_inherited)
		return look_up(fd, true) ? sys(close, fd) : -EBADF;
	if (socket)
		socket_release(socket);
	return -EBADF;
}

/* For a repoll set that still has members this returns EBUSY and not -1, as librdmacm does. */
EXPORT int rclose(int fd)
{
	struct rsocket *socket = socket_enter(fd);
	int cancel_state;
	bool was_attached;

	if (!socket)
		return (int)sys_return(close_inherited(fd));
	if (socket->ops->is_busy && socket->ops->is_busy(socket)) {
		socket_leave(socket, -EBUSY);
		return EBUSY;
	}
	socket_release(look_up(fd, true));
	socket->is_closed = true;
	socket_notify(socket);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	socket->ops->close(socket);
	if (!socket->is_hidden)
		sys(close, fd);
	was_attached = socket->service;
	socket_leave(socket, 0);
	if (was_attached)
		service_stop_if_idle();
	pthread_setcancelstate(cancel_state, NULL);
	return 0;
}

/* Each socket moves to the end of the list when visited, so the list may change meanwhile. */
bool sockets_each(void (*visit)(struct rsocket *socket, void *argument), void *argument)
{
	struct list end = { 0 };
	bool has_visited_all = true;

	if (!mutex_lock_or_give_up(&table_lock))
		return false;
	list_append(&all, &end);
	for (struct list *node; (node = list_pop(&all)) != &end;) {
		struct rsocket *socket = container_of(node, struct rsocket, in_all);

		list_append(&all, node);
		socket_hold(socket);
		mutex_unlock(&table_lock);
		if (mutex_lock_or_give_up(&socket->lock)) {
			if (!socket->has_ended)
				visit(socket, argument);
			mutex_unlock(&socket->lock);
		} else {
			has_visited_all = false;
		}
		socket_release(socket);
		mutex_lock(&table_lock);
	}
	mutex_unlock(&table_lock);
	return has_visited_all;
}

/* Only stream sockets that are neither bound nor connected stay usable. */
void sockets_disown(void)
{
	mutex_lock(&table_lock);
	list_for_each_entry(struct rsocket, socket, &all, in_all) {
		mutex_reset(&socket->lock);
		list_init(&socket->waiters);
		socket->is_inherited = socket->type != SOCK_STREAM || socket->service;
		if (socket->is_inherited) {
			list_remove(&socket->in_all);
			list_append(&inherited, &socket->in_all);
		}
	}
	mutex_unlock(&table_lock);
}

ON_FORK(FORK_RSOCKETS)
{
	if (phase == FORK_PREPARE)
		mutex_lock(&table_lock);
	else
		mutex_unlock(&table_lock);
	if (phase == FORK_IN_CHILD && !sockets_go_to_child)
		sockets_disown();
}
