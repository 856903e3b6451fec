/*
 * repoll. A set is a kernel epoll set that holds the ordinary descriptors and an eventfd. Its
 * rsockets go on a ready list whenever they may have become ready, and the eventfd is readable
 * while that list is not empty.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/table.h"
#include "rsocket/service.h"
#include "rsocket/wait.h"

struct poll_set {
	struct table members; /* by socket, or by descriptor for an ordinary one */
	struct list sockets;
	int epoll_fd; /* the owner's descriptor, unless the owner is hidden */
	int ready_fd;
	rsocket_callback *callback;

	struct mutex ready_lock;
	struct list ready_list;
	bool is_readable;
};

struct member {
	struct table_node by_key;
	struct list in_sockets, in_ready_list;
	struct poll_set *set;
	struct rsocket *socket; /* held; NULL for an ordinary descriptor */
	struct waiter waiter;
	struct epoll_event event;
	bool is_disabled; /* by EPOLLONESHOT */
};

/* The caller holds @ready_lock. */
static void update_ready_fd(struct poll_set *set)
{
	if (set->is_readable == !list_is_empty(&set->ready_list))
		return;
	set->is_readable = !set->is_readable;
	if (descriptor_is_ours(set->ready_fd))
		syscall(set->is_readable ? SYS_write : SYS_read, set->ready_fd, &(uint64_t){ 1 },
			sizeof(uint64_t));
}

static void mark_ready(struct waiter *waiter)
{
	struct member *member = container_of(waiter, struct member, waiter);
	struct poll_set *set = member->set;

	mutex_lock(&set->ready_lock);
	if (!list_is_linked(&member->in_ready_list))
		list_append(&set->ready_list, &member->in_ready_list);
	update_ready_fd(set);
	mutex_unlock(&set->ready_lock);
}

static void remove_member(struct member *member)
{
	struct poll_set *set = member->set;

	if (member->socket) {
		mutex_lock(&member->socket->lock);
		list_remove(&member->waiter.in_socket);
		socket_leave(member->socket, 0);
	}
	mutex_lock(&set->ready_lock);
	list_remove(&member->in_ready_list);
	update_ready_fd(set);
	mutex_unlock(&set->ready_lock);
	list_remove(&member->in_sockets);
	table_remove(&set->members, &member->by_key);
	free(member);
}

/* A closed rsocket stays a member until its set next examines it, so remove those first. */
static bool has_members(const struct rsocket *owner)
{
	list_for_each_entry(struct member, member, &owner->set->sockets, in_sockets) {
		bool is_closed;

		mutex_lock(&member->socket->lock);
		is_closed = member->socket->is_closed;
		mutex_unlock(&member->socket->lock);
		if (is_closed)
			remove_member(member);
	}
	return owner->set->members.count;
}

static void close_set(struct rsocket *owner)
{
	struct poll_set *set = owner->set;

	if (set) {
		descriptor_close(set->ready_fd);
		if (owner->is_hidden)
			descriptor_close(set->epoll_fd);
	}
	free(set);
	socket_end(owner);
}

static void run_callback(struct rsocket *owner)
{
	rsocket_callback *callback = owner->set->callback;

	if (!callback)
		return;
	mutex_unlock(&owner->lock);
	callback();
	mutex_lock(&owner->lock);
	if (!owner->is_closed)
		service_await_readable(owner, owner->set->epoll_fd);
}

static int set_callback(struct rsocket *owner, rsocket_callback *callback)
{
	owner->set->callback = callback;
	return service_await_readable(owner, owner->set->epoll_fd);
}

static const struct socket_ops set_ops = { .on_readable = run_callback,
					   .close = close_set,
					   .is_busy = has_members,
					   .set_callback = set_callback };

/* Returns the kernel's set, or -EBADF if that was ours and the program has closed it. */
static int kernel_set(const struct rsocket *owner)
{
	int fd = owner->set->epoll_fd;

	return !owner->is_hidden || descriptor_is_ours(fd) ? fd : -EBADF;
}

static int control(const struct rsocket *owner, int op, int fd, struct epoll_event *event)
{
	return sys(epoll_ctl, kernel_set(owner), op, fd, event);
}

/* The eventfd's event data is the set's address, which cannot equal any of the program's. */
static int open_set(struct rsocket *owner, int flags)
{
	struct poll_set *set = owner->set = malloc(sizeof(*set));
	int err;

	if (!set)
		return -ENOMEM;
	*set = (struct poll_set){ .ready_fd = descriptor_adopt(
					  sys(eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK)),
				  .ready_lock = MUTEX_INIT(MUTEX_REPOLL_READY) };
	list_init(&set->sockets);
	list_init(&set->ready_list);
	set->epoll_fd = set->ready_fd < 0 ? set->ready_fd : sys(epoll_create1, flags & O_CLOEXEC);
	if (owner->is_hidden)
		set->epoll_fd = descriptor_adopt(set->epoll_fd);
	if (set->epoll_fd < 0)
		return set->epoll_fd;
	err = control(owner, EPOLL_CTL_ADD, set->ready_fd,
		      &(struct epoll_event){ EPOLLIN, { .ptr = set } });
	if (owner->is_hidden)
		return err ? err : socket_publish_anew(owner);
	if (err)
		sys(close, set->epoll_fd);
	return err ? err : socket_publish(owner, set->epoll_fd);
}

EXPORT int repoll_create(int flags)
{
	bool is_valid = !(flags & ~(O_CLOEXEC | O_NONBLOCK | RSOCKET_HIDDEN));
	struct rsocket *owner = is_valid ? socket_new(&set_ops, AF_UNSPEC, 0) : NULL;

	if (!owner)
		return (int)sys_return(is_valid ? -ENOMEM : -EINVAL);
	owner->is_hidden = flags & RSOCKET_HIDDEN;
	return socket_finish_opening(owner, open_set(owner, flags));
}

/* As socket_enter(), but fails with EINVAL unless @epfd is a set. */
static struct rsocket *enter_set(int epfd)
{
	struct rsocket *owner = socket_enter(epfd);

	if (!owner || owner->ops == &set_ops)
		return owner;
	socket_leave(owner, -EINVAL);
	return NULL;
}

/* Changing */

static struct member *find_member(const struct poll_set *set, uint64_t key)
{
	struct table_node *node = table_find(&set->members, key);

	return node ? container_of(node, struct member, by_key) : NULL;
}

static struct member *add_member(struct poll_set *set, uint64_t key, struct rsocket *socket)
{
	struct member *member = malloc(sizeof(*member));

	if (!member)
		return NULL;
	*member = (struct member){ .set = set, .socket = socket, .waiter.wake = mark_ready };
	table_insert(&set->members, &member->by_key, key);
	if (socket) {
		socket_hold(socket);
		list_append(&set->sockets, &member->in_sockets);
		mutex_lock(&socket->lock);
		list_append(&socket->waiters, &member->waiter.in_socket);
		mutex_unlock(&socket->lock);
	}
	return member;
}

static int change_socket(struct poll_set *set, int op, struct rsocket *socket,
			 const struct epoll_event *event)
{
	struct member *member = find_member(set, (uintptr_t)socket);

	if ((op == EPOLL_CTL_ADD) == (member != NULL))
		return member ? -EEXIST : -ENOENT;
	if (op == EPOLL_CTL_DEL) {
		remove_member(member);
		return 0;
	}
	if (!member && !(member = add_member(set, (uintptr_t)socket, socket)))
		return -ENOMEM;
	member->event = *event;
	member->is_disabled = false;
	/* Arm an idle socket now, which saves waking a waiter only to have it do that. */
	mutex_lock(&socket->lock);
	if (event->events & EPOLLET || socket_poll(socket, (short)event->events, true))
		mark_ready(&member->waiter);
	mutex_unlock(&socket->lock);
	return 0;
}

/* The kernel checks the request. A descriptor that was closed while a member can be removed. */
static int change_ordinary(const struct rsocket *owner, int op, int fd, struct epoll_event *event)
{
	struct member *member = find_member(owner->set, fd);
	int err = control(owner, op, fd, event);

	if (op == EPOLL_CTL_DEL && member) {
		remove_member(member);
		return 0;
	}
	if (err || member || add_member(owner->set, fd, NULL))
		return err;
	control(owner, EPOLL_CTL_DEL, fd, NULL);
	return -ENOMEM;
}

static int change(const struct rsocket *owner, int op, int fd, struct epoll_event *event)
{
	struct rsocket *socket;
	int err;

	if (op < EPOLL_CTL_ADD || op > EPOLL_CTL_MOD || (op != EPOLL_CTL_DEL && !event))
		return -EINVAL;
	socket = socket_find(fd);
	if (!socket || !socket->type)
		err = change_ordinary(owner, op, fd, event);
	else
		err = socket->is_inherited ? -EBADF : change_socket(owner->set, op, socket, event);
	if (socket)
		socket_release(socket);
	return err;
}

EXPORT int repoll_ctl(int epfd, int op, int fd, struct epoll_event *event)
{
	struct rsocket *owner = enter_set(epfd);

	return !owner || socket_leave(owner, change(owner, op, fd, event)) ? errno : 0;
}

/* Waiting */

static struct member *next_ready(struct poll_set *set, struct list *round)
{
	struct list *node;

	mutex_lock(&set->ready_lock);
	node = list_pop(round);
	mutex_unlock(&set->ready_lock);
	return node ? container_of(node, struct member, in_ready_list) : NULL;
}

/* A member that is not ready is armed. A ready, level-triggered one stays on the ready list. */
static uint32_t examine(struct member *member)
{
	struct rsocket *socket = member->socket;
	bool is_edge = member->event.events & EPOLLET;
	short ready;

	mutex_lock(&socket->lock);
	if (is_edge && !socket->is_closed && !socket->is_armed)
		socket_arm(socket);
	ready = socket_poll(socket, (short)member->event.events, true);
	mutex_unlock(&socket->lock);
	if (ready == POLLNVAL) {
		remove_member(member);
		return 0;
	}
	if (!ready || member->is_disabled)
		return 0;
	member->is_disabled = member->event.events & EPOLLONESHOT;
	if (!is_edge && !member->is_disabled)
		mark_ready(&member->waiter);
	return ready;
}

/* Members that do not fit in @events keep their places at the front of the ready list. */
static int collect(struct poll_set *set, struct epoll_event *events, int room)
{
	struct list round = LIST_INIT(round);
	struct member *member;
	int count = 0;

	mutex_lock(&set->ready_lock);
	list_move_all(&round, &set->ready_list);
	mutex_unlock(&set->ready_lock);
	while (count < room && (member = next_ready(set, &round))) {
		epoll_data_t data = member->event.data;
		uint32_t ready = examine(member);

		if (ready)
			events[count++] = (struct epoll_event){ ready, data };
	}
	mutex_lock(&set->ready_lock);
	list_move_all(&round, &set->ready_list);
	list_move_all(&set->ready_list, &round);
	update_ready_fd(set);
	mutex_unlock(&set->ready_lock);
	return count;
}

/* If the eventfd is among the @count events, replace it with the rsockets that are ready. */
static int expand(int epfd, struct epoll_event *events, int count, int room)
{
	struct rsocket *owner = enter_set(epfd);

	if (!owner)
		return -1;
	for (int i = 0; i < count; i++) {
		if (events[i].data.ptr != owner->set)
			continue;
		events[i] = events[--count];
		count += collect(owner->set, events + count, room - count);
		break;
	}
	return (int)socket_leave(owner, count);
}

EXPORT int repoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout)
{
	uint64_t deadline_ns = timeout > 0 ? clock_now_ns() + timeout * NS_PER_MS : 0;
	struct rsocket *owner = enter_set(epfd);
	int fd = owner ? (int)socket_leave(owner, kernel_set(owner)) : -1, count = MIN(fd, 0);

	while (count == 0) {
		count = (int)sys_return(wait_in_epoll(fd, events, maxevents, timeout));
		if (count <= 0)
			break;
		count = expand(epfd, events, count, maxevents);
		if (timeout >= 0 && !count && !(timeout = clock_ms_until(deadline_ns)))
			break;
	}
	return count;
}
