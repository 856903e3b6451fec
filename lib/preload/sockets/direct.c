#include "preload/sockets/direct.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "preload/sockets/bridge.h"
#include "preload/sockets/epoll.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct direct *_Atomic table[MAX_DESCRIPTORS];
static struct list all = LIST_INIT(all);
static struct list released = LIST_INIT(released);

void sockets_lock(void)
{
	pthread_mutex_lock(&lock);
}

/* Closing an rsocket may take a while, so it is done without the lock. */
void sockets_unlock(void)
{
	struct list closing = LIST_INIT(closing);
	int saved_errno = errno;

	list_move_all(&closing, &released);
	pthread_mutex_unlock(&lock);
	for (struct list *node; (node = list_pop(&closing));) {
		struct direct *direct = container_of(node, struct direct, in_all);

		rclose(direct->rsocket);
		free(direct);
	}
	errno = saved_errno;
}

void direct_release(struct direct *direct)
{
	if (--direct->references == 0)
		list_append(&released, &direct->in_all);
}

bool direct_exists(int fd)
{
	return fd >= 0 && fd < MAX_DESCRIPTORS && table[fd];
}

int direct_copy_flags(int fd, int rsocket)
{
	return rfcntl(rsocket, F_SETFL, sys(fcntl, fd, F_GETFL, 0L));
}

struct direct *direct_new(int rsocket)
{
	struct direct *direct = malloc(sizeof(*direct));

	if (direct)
		*direct = (struct direct){ .fd = -1, .rsocket = rsocket, .references = 1 };
	else
		rclose(rsocket);
	return direct;
}

int direct_add(int fd, int rsocket, bool is_listener)
{
	struct direct *direct;

	if (fd >= MAX_DESCRIPTORS) {
		rclose(rsocket);
		return -EMFILE;
	}
	direct = direct_new(rsocket);
	if (!direct)
		return -ENOMEM;
	direct->fd = fd;
	direct->is_listener = is_listener;
	sockets_lock();
	list_append(&all, &direct->in_all);
	table[fd] = direct;
	epoll_take_over(fd, rsocket);
	sockets_unlock();
	return 0;
}

struct call call_begin(int fd, enum direction direction)
{
	struct direct *direct;

	if (!direct_exists(fd))
		return (struct call){ 0 };
	sockets_lock();
	direct = table[fd];
	if (direct) {
		direct->references++;
		direct->calls[direction]++;
	}
	sockets_unlock();
	return (struct call){ direct, direction };
}

void call_end(void *argument)
{
	const struct call *call = argument;

	if (!call->direct)
		return;
	sockets_lock();
	if (--call->direct->calls[call->direction] == 0 && call->direct->fd < 0)
		bridge_wake();
	direct_release(call->direct);
	sockets_unlock();
}

static void withdraw(struct direct *direct)
{
	table[direct->fd] = NULL;
	direct->fd = -1;
	list_remove(&direct->in_all);
}

void direct_forget(int fd)
{
	struct direct *direct;

	if (!direct_exists(fd))
		return;
	sockets_lock();
	direct = table[fd];
	if (direct) {
		epoll_drop(fd);
		withdraw(direct);
		direct_release(direct);
	}
	sockets_unlock();
}

/* The table's reference becomes the bridge's. */
static int to_bridge(struct direct *direct)
{
	int fd = direct->fd, err = bridge_replace(direct);

	if (err)
		return err;
	epoll_hand_back(fd);
	withdraw(direct);
	return 0;
}

int direct_to_bridge(int fd)
{
	int err;

	if (!direct_exists(fd))
		return 0;
	sockets_lock();
	err = table[fd] ? to_bridge(table[fd]) : 0;
	sockets_unlock();
	return err;
}

/* A QP cannot follow a fork, but a Unix socket can. */
static void before_fork(void)
{
	sockets_lock();
	list_for_each(node, &all) {
		struct direct *direct = container_of(node, struct direct, in_all);
		int err = to_bridge(direct);

		if (err)
			log_warn("descriptor %d will not work in the child of a fork: %s",
				 direct->fd, strerror(-err));
	}
}

static void in_child(void)
{
	list_for_each(node, &all)
		withdraw(container_of(node, struct direct, in_all));
	bridge_forget_in_child();
	epoll_forget_in_child();
	sockets_unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(before_fork, sockets_unlock, in_child);
}
