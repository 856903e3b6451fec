/*
 * The descriptor is a datagram socket connected to itself, holding one byte while there are items.
 * Unlike an eventfd it can be waited on without being read, and emptied without risk of blocking.
 */
#include "runtime/event_queue.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/signals.h"
#include "base/sys.h"
#include "fabric/progress.h"

static struct list all = LIST_INIT(all);

static int open_socket(void)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	socklen_t length = sizeof(address);
	int err, fd = sys(socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return fd;
	/* Binding to nothing but a family makes the kernel choose a name. */
	err = sys(bind, fd, &address, sizeof(address.sun_family));
	if (!err)
		err = sys(getsockname, fd, &address, &length);
	if (!err)
		err = sys(connect, fd, &address, length);
	if (err)
		sys(close, fd);
	return err ? err : fd;
}

static uint64_t inode_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

static void raise_flag(const struct event_queue *box)
{
	sys(sendto, box->fd, "", 1L, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
}

static void lower_flag(const struct event_queue *box)
{
	sys(recvfrom, box->fd, &(char){ 0 }, 1L, MSG_DONTWAIT, NULL, NULL);
}

static void update_flag(struct task *task)
{
	struct event_queue *box = container_of(task, struct event_queue, update);

	if (box->is_raised == !list_is_empty(&box->items))
		return;
	box->is_raised = !box->is_raised;
	(box->is_raised ? raise_flag : lower_flag)(box);
}

/* Give the child sockets of its own, under the same numbers, so that neither disturbs the other. */
static void separate_in_child(struct task *hook)
{
	list_for_each(node, &all) {
		struct event_queue *box = container_of(node, struct event_queue, in_all);
		int flags = sys(fcntl, box->fd, F_GETFL, 0L);
		int fd;

		box->waiters = 0;
		/* A daemon may have closed it since its last fork, and reused the number. */
		if (box->is_closed || inode_of(box->fd) != box->inode)
			continue;
		sys(close, box->fd);
		fd = open_socket();
		if (fd != box->fd) {
			sys(dup3, fd, box->fd, O_CLOEXEC);
			sys(close, fd);
		}
		sys(fcntl, box->fd, F_SETFL, (long)flags);
		box->inode = inode_of(box->fd);
		box->is_raised = false;
		update_flag(&box->update);
	}
}

int event_queue_open(struct event_queue **box)
{
	static struct task fork_hook = { .run = separate_in_child };
	int fd = open_socket();

	if (fd < 0)
		return fd;
	*box = calloc(1, sizeof(**box));
	if (!*box) {
		sys(close, fd);
		return -ENOMEM;
	}
	(*box)->fd = fd;
	(*box)->inode = inode_of(fd);
	(*box)->update.run = update_flag;
	list_init(&(*box)->items);
	list_append(&all, &(*box)->in_all);
	engine_on_fork(&fork_hook);
	return 0;
}

static void free_if_unused(struct event_queue *box)
{
	if (box->is_closed && !box->waiters) {
		list_remove(&box->in_all);
		free(box);
	}
}

void event_queue_close(struct event_queue *box)
{
	task_cancel(&box->update);
	sys(close, box->fd);
	box->is_closed = true;
	free_if_unused(box);
}

void event_queue_post(struct event_queue *box, struct list *item)
{
	list_append(&box->items, item);
	engine_defer_last(&box->update);
}

/* A byte wakes only one waiter, which has to pass the news on if it leaves any item behind. */
static void wake_another(const struct event_queue *box)
{
	if (box->waiters && box->is_raised && !list_is_empty(&box->items)) {
		raise_flag(box);
		lower_flag(box);
	}
}

void event_queue_withdraw(struct event_queue *box, struct list *item)
{
	if (!list_is_linked(item))
		return;
	list_remove(item);
	engine_defer_last(&box->update);
}

static void waiter_cancelled(void *argument)
{
	struct event_queue *box = argument;

	engine_lock();
	progress_expect_waking(BELL_FOR_CM);
	box->waiters--;
	wake_another(box);
	free_if_unused(box);
	engine_unlock();
}

static bool has_news(const void *argument)
{
	const struct event_queue *box = argument;

	return box->is_closed || !list_is_empty(&box->items);
}

/* Do the loop's work for a moment, which saves waking first it and then us. */
static int spin(struct event_queue *box)
{
	bool is_interrupted;
	sigset_t old;

	if (!backoff_should_try(&box->spinning) || sys(fcntl, box->fd, F_GETFL, 0L) & O_NONBLOCK)
		return 0;
	signals_hold(&old);
	backoff_record(&box->spinning,
		       progress_wait(has_news, box, &box->is_raised, box->is_for_cm));
	is_interrupted = !has_news(box) && signals_would_interrupt(&old);
	signals_release(&old);
	return is_interrupted ? -EINTR : 0;
}

static int sleep_on_flag(struct event_queue *box)
{
	int result;

	progress_expect_sleep(BELL_FOR_CM);
	engine_unlock();
	pthread_cleanup_push(waiter_cancelled, box);
	result = box->is_closed ? 0 : sys_result(recv(box->fd, &(char){ 0 }, 1, MSG_PEEK));
	engine_lock();
	while (box->is_closed && result != -EINTR) {
		engine_unlock();
		result = sys_result(pause());
		engine_lock();
	}
	pthread_cleanup_pop(false);
	progress_expect_waking(BELL_FOR_CM);
	return result;
}

static int await_item(struct event_queue *box)
{
	int result;

	box->waiters++;
	result = spin(box);
	if (!result && list_is_empty(&box->items))
		result = sleep_on_flag(box);
	box->waiters--;
	wake_another(box);
	return result;
}

int event_queue_wait(struct event_queue *box, struct list **item)
{
	while (list_is_empty(&box->items)) {
		int result = await_item(box);

		if (result < 0) {
			free_if_unused(box);
			return result;
		}
		/* A byte with no item behind it can only be a stray, and must not make us spin. */
		if (list_is_empty(&box->items))
			lower_flag(box);
	}
	*item = box->items.next;
	return 0;
}
