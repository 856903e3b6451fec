/* rpoll(): waiting for rsockets and ordinary descriptors together. */
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "rsocket/wait.h"

struct polled {
	struct waiter waiter;
	struct rsocket *socket; /* NULL for an ordinary descriptor */
	struct poller *poller;
};

struct poller {
	struct pollfd *wanted;
	nfds_t count;
	bool has_ordinary;
	struct polled *polled;
	struct pollfd *ordinary; /* with -1 for each rsocket, then @wake_fd */
	int wake_fd;		 /* an eventfd; -1 until it is time to sleep */
	_Atomic bool wants_waking;
};

static void wake(struct waiter *waiter)
{
	struct poller *poller = container_of(waiter, struct polled, waiter)->poller;

	if (atomic_exchange(&poller->wants_waking, false))
		sys_own(write, poller->wake_fd, &(uint64_t){ 1 }, sizeof(uint64_t));
}

/* A repoll set is polled as an ordinary descriptor. */
static struct rsocket *find_pollable(int fd)
{
	struct rsocket *socket = socket_find(fd);

	if (socket && !socket->type) {
		socket_release(socket);
		return NULL;
	}
	return socket;
}

static short poll_socket(struct polled *polled, short events, bool prepares_to_sleep)
{
	struct rsocket *socket = polled->socket;
	short ready;

	if (socket->is_inherited)
		return POLLNVAL;
	mutex_lock(&socket->lock);
	list_remove(&polled->waiter.in_socket);
	ready = socket_poll(socket, events, prepares_to_sleep);
	if (prepares_to_sleep)
		list_append(&socket->waiters, &polled->waiter.in_socket);
	mutex_unlock(&socket->lock);
	return ready;
}

/* Poll every descriptor once. If none is ready, sleep for up to @sleep_ns. */
static int look(struct poller *poller, uint64_t sleep_ns)
{
	int result, ready = 0;

	poller->wants_waking = sleep_ns != 0;
	for (nfds_t i = 0; i < poller->count; i++) {
		struct pollfd *wanted = &poller->wanted[i];

		wanted->revents = poller->polled[i].socket
					  ? poll_socket(&poller->polled[i], wanted->events,
							sleep_ns && !ready)
					  : 0;
		ready += wanted->revents != 0;
	}
	if (!poller->has_ordinary && (ready || !sleep_ns))
		return ready;
	poller->ordinary[poller->count] = (struct pollfd){ poller->wake_fd, POLLIN };
	result = wait_in_poll(poller->ordinary, poller->count + 1, ready ? 0 : (int64_t)sleep_ns);
	if (result < 0)
		return ready ? ready : result;
	if (poller->ordinary[poller->count].revents)
		sys_own(read, poller->wake_fd, &(uint64_t){ 0 }, sizeof(uint64_t));
	for (nfds_t i = 0; i < poller->count; i++) {
		poller->wanted[i].revents |= poller->ordinary[i].revents;
		ready += poller->ordinary[i].revents != 0;
	}
	return ready;
}

/* Signals cannot interrupt a spin, so its length does not grow with the number of sockets. */
static int spin(struct poller *poller, uint64_t deadline_ns)
{
	static _Thread_local struct spin history;
	uint64_t end_ns = spin_begin(&history, 1);
	int ready = 0;

	while (!ready && clock_now_ns() < MIN(end_ns, deadline_ns))
		ready = look(poller, 0);
	if (end_ns)
		spin_end(&history, end_ns, ready);
	return ready;
}

static int await(struct poller *poller, int64_t timeout_ns)
{
	int ready = look(poller, 0);
	uint64_t deadline_ns, now_ns;

	if (ready || !timeout_ns)
		return ready;
	deadline_ns = timeout_ns < 0 ? INT64_MAX : clock_now_ns() + timeout_ns;
	ready = spin(poller, deadline_ns);
	if (ready)
		return ready;
	poller->wake_fd = descriptor_adopt(sys(eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (poller->wake_fd < 0)
		return -ENOMEM;
	while (!ready && (now_ns = clock_now_ns()) < deadline_ns)
		ready = look(poller, deadline_ns - now_ns);
	return ready;
}

static void clean_up(void *argument)
{
	const struct poller *poller = argument;

	for (struct polled *polled = poller->polled; polled < poller->polled + poller->count;
	     polled++) {
		if (!polled->socket)
			continue;
		if (poller->wake_fd >= 0) {
			mutex_lock(&polled->socket->lock);
			list_remove(&polled->waiter.in_socket);
			mutex_unlock(&polled->socket->lock);
		}
		socket_release(polled->socket);
	}
	descriptor_close(poller->wake_fd);
	free(poller->polled);
}

static bool has_socket(const struct pollfd *fds, nfds_t count)
{
	for (nfds_t i = 0; i < count; i++)
		if (socket_exists(fds[i].fd))
			return true;
	return false;
}

static int await_and_clean_up(struct poller *poller, int64_t timeout_ns)
{
	int ready;

	pthread_cleanup_push(clean_up, poller);
	ready = await(poller, timeout_ns);
	pthread_cleanup_pop(true);
	return ready;
}

EXPORT int rpoll(struct pollfd *fds, nfds_t nfds, int timeout)
{
	int64_t timeout_ns = timeout * (int64_t)NS_PER_MS;
	struct poller poller = { .wanted = fds, .count = nfds, .wake_fd = -1 };

	if (nfds > INT32_MAX || !fds || !has_socket(fds, nfds))
		return (int)sys_return(wait_in_poll(fds, nfds, timeout_ns));
	poller.polled = malloc(nfds * sizeof(*poller.polled) + (nfds + 1) * sizeof(*fds));
	if (!poller.polled)
		return -1;
	poller.ordinary = (struct pollfd *)(poller.polled + nfds);
	for (nfds_t i = 0; i < nfds; i++) {
		poller.polled[i] =
			(struct polled){ { .wake = wake }, find_pollable(fds[i].fd), &poller };
		poller.ordinary[i] =
			(struct pollfd){ poller.polled[i].socket ? -1 : fds[i].fd, fds[i].events };
		poller.has_ordinary |= poller.ordinary[i].fd >= 0;
	}
	return (int)sys_return(await_and_clean_up(&poller, timeout_ns));
}
