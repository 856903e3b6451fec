#include "rsocket/wait.h"

#include <semaphore.h>

#include "base/clock.h"

struct sleeper {
	struct waiter waiter;
	struct rsocket *socket;
	sem_t wake_up;
	bool is_woken;
};

uint64_t wait_deadline(const struct rsocket *socket, int flags, const struct timeval *timeout)
{
	if (socket->options.is_nonblocking || flags & MSG_DONTWAIT)
		return 0;
	if (!timerisset(timeout))
		return TIMER_NEVER;
	return clock_now_ns() + timeout->tv_sec * NS_PER_S + timeout->tv_usec * NS_PER_US;
}

static void wake(struct waiter *waiter)
{
	struct sleeper *sleeper = container_of(waiter, struct sleeper, waiter);

	if (!sleeper->is_woken)
		sem_post(&sleeper->wake_up);
	sleeper->is_woken = true;
}

static void cancelled(void *argument)
{
	struct sleeper *sleeper = argument;

	mutex_lock(&sleeper->socket->lock);
	list_remove(&sleeper->waiter.in_socket);
	socket_leave(sleeper->socket, 0);
}

static int sleep_on(struct rsocket *socket, uint64_t deadline_ns)
{
	struct sleeper sleeper = { .waiter.wake = wake, .socket = socket };
	struct timespec limit = clock_timespec(deadline_ns);
	int err;

	sem_init(&sleeper.wake_up, 0, 0);
	list_append(&socket->waiters, &sleeper.waiter.in_socket);
	mutex_unlock(&socket->lock);
	pthread_cleanup_push(cancelled, &sleeper);
	err = sys_result(deadline_ns == TIMER_NEVER
				 ? sem_wait(&sleeper.wake_up)
				 : sem_clockwait(&sleeper.wake_up, CLOCK_MONOTONIC, &limit));
	pthread_cleanup_pop(false);
	mutex_lock(&socket->lock);
	list_remove(&sleeper.waiter.in_socket);
	sem_destroy(&sleeper.wake_up);
	return err == -ETIMEDOUT ? 0 : err;
}

int wait_until(struct rsocket *socket, int (*attempt)(struct rsocket *socket, void *argument),
	       void *argument, uint64_t deadline_ns)
{
	bool was_closed = socket->is_closed;
	int result = attempt(socket, argument);
	uint64_t spin_end_ns, now_ns;

	if (result != -EAGAIN || !deadline_ns)
		return result;
	spin_end_ns = spin_begin(&socket->spin, 1);
	while (result == -EAGAIN && (now_ns = clock_now_ns()) < deadline_ns) {
		if (now_ns < spin_end_ns) {
			mutex_unlock(&socket->lock);
			mutex_lock(&socket->lock);
		} else if (!socket->is_armed) {
			socket_arm(socket);
		} else if ((result = sleep_on(socket, deadline_ns))) {
			break;
		}
		if (socket->has_ended || socket->is_closed != was_closed)
			return -EBADF;
		result = attempt(socket, argument);
	}
	if (spin_end_ns)
		spin_end(&socket->spin, spin_end_ns, result != -EAGAIN && now_ns < spin_end_ns);
	return result;
}

/* Like libc, allow cancellation at any instruction for just the length of the system call. */
static int call_cancellably(long number, long first, long second, long third, long fourth)
{
	int type, result;

	/* NOLINTNEXTLINE(cert-pos47-c) */
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
	result = sys_result(syscall(number, first, second, third, fourth, 0L, 0L));
	pthread_setcanceltype(type, NULL);
	return result;
}

int wait_in_poll(struct pollfd *fds, nfds_t count, int64_t timeout_ns)
{
	struct timespec limit = clock_timespec(MIN((uint64_t)timeout_ns, INT32_MAX * NS_PER_S));

	return call_cancellably(SYS_ppoll, (long)fds, (long)count,
				timeout_ns < 0 ? 0 : (long)&limit, 0);
}

int wait_in_epoll(int fd, struct epoll_event *events, int room, int timeout_ms)
{
	return call_cancellably(SYS_epoll_pwait, fd, (long)events, room, timeout_ms);
}
