/* Data is looked at on one side, and taken only once the other has it, so none is held here. */
#include "preload/sockets/bridge.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "base/fd_passing.h"
#include "base/sys.h"
#include "base/thread.h"

#define EXIT_WAIT_NS (2 * NS_PER_S)

enum { CHUNK = 64 << 10, REST_MS = 100 };

struct lane {
	bool is_done;
	bool is_blocked; /* it waits for room, and not for data */
};

struct bridge {
	struct list in_all;
	struct direct *direct;
	int end; /* ours, of the Unix socket */
	struct lane lanes[DIRECTION_COUNT];
	struct pollfd *polled; /* the rsocket and our end, in the latest poll */
};

static struct list bridges = LIST_INIT(bridges);
static size_t bridge_count;
static int bell = -1;
static bool is_short_of_descriptors;

void bridge_wake(void)
{
	if (bell >= 0)
		sys(write, bell, &(uint64_t){ 1 }, sizeof(uint64_t));
}

/* Returns the program's end. */
static int create(struct direct *direct)
{
	struct bridge *bridge = malloc(sizeof(*bridge));
	int ends[2], err = bridge ? sys(socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)
				  : -ENOMEM;

	if (!err && (err = label_write(ends[1], direct->rsocket, direct->is_listener))) {
		sys(close, ends[0]);
		sys(close, ends[1]);
	}
	if (err) {
		free(bridge);
		return err;
	}
	sys(fcntl, ends[0], F_SETFL, (long)O_NONBLOCK);
	rfcntl(direct->rsocket, F_SETFL, O_NONBLOCK);
	*bridge = (struct bridge){ .direct = direct, .end = ends[0] };
	list_append(&bridges, &bridge->in_all);
	bridge_count++;
	return ends[1];
}

static void forget(struct bridge *bridge)
{
	sys(close, bridge->end);
	list_remove(&bridge->in_all);
	bridge_count--;
	free(bridge);
}

/* Carrying */

static void carry_inward(struct bridge *bridge, char *buffer)
{
	struct lane *lane = &bridge->lanes[INWARD];
	int rsocket = bridge->direct->rsocket;
	ssize_t size = rrecv(rsocket, buffer, CHUNK, MSG_PEEK), sent;

	lane->is_blocked = false;
	if (size < 0 && errno == EAGAIN)
		return;
	sent = size > 0 ? sys(sendto, bridge->end, buffer, size, MSG_NOSIGNAL, NULL, 0) : -EPIPE;
	if (sent > 0)
		rrecv(rsocket, NULL, sent, MSG_TRUNC);
	lane->is_done = sent < 0 && sent != -EAGAIN;
	lane->is_blocked = sent < size;
	if (lane->is_done)
		sys(shutdown, bridge->end, SHUT_WR);
}

static void carry_outward(struct bridge *bridge, char *buffer)
{
	struct lane *lane = &bridge->lanes[OUTWARD];
	int rsocket = bridge->direct->rsocket;
	ssize_t size = sys(recvfrom, bridge->end, buffer, (long)CHUNK, MSG_PEEK, NULL, NULL), sent;

	lane->is_blocked = false;
	if (size == -EAGAIN)
		return;
	sent = size > 0 ? sys_result(rsend(rsocket, buffer, size, 0)) : -EPIPE;
	if (sent > 0)
		sys(recvfrom, bridge->end, buffer, sent, 0, NULL, NULL);
	lane->is_done = sent < 0 && sent != -EAGAIN;
	lane->is_blocked = sent < size;
	if (lane->is_done) {
		rshutdown(rsocket, SHUT_WR);
		sys(shutdown, bridge->end, SHUT_RD);
	}
}

/* Our end is writable only while it is far from full, so there will be room for the descriptor. */
static void carry_connection(struct bridge *bridge)
{
	struct lane *lane = &bridge->lanes[INWARD];
	struct pollfd room = { bridge->end, POLLOUT };
	struct direct *child;
	int rsocket, end;

	lane->is_blocked = sys(ppoll, &room, 1L, &(struct timespec){ 0 }, NULL, 0L) <= 0;
	rsocket = lane->is_blocked ? -EAGAIN
				   : sys_result(raccept(bridge->direct->rsocket, NULL, NULL));
	child = rsocket < 0 ? NULL : direct_new(rsocket);
	end = child ? create(child) : -ENOMEM;
	if (end < 0) {
		is_short_of_descriptors = rsocket != -EAGAIN;
		if (child)
			direct_release(child);
		return;
	}
	fd_send(bridge->end, "", 1, end);
	sys(close, end);
}

/* A call from before the socket was bridged has to finish first, or data would overtake it. */
static bool may_carry(const struct bridge *bridge, enum direction direction)
{
	return !bridge->lanes[direction].is_done && !bridge->direct->calls[direction];
}

static void serve(struct bridge *bridge, short on_our_end)
{
	static char buffer[CHUNK];
	struct lane *lanes = bridge->lanes;

	/* The program has closed its end, or both of its directions have ended. */
	lanes[INWARD].is_done |= on_our_end & POLLHUP;
	if (may_carry(bridge, OUTWARD))
		carry_outward(bridge, buffer);
	if (may_carry(bridge, INWARD) && bridge->direct->is_listener)
		carry_connection(bridge);
	else if (may_carry(bridge, INWARD))
		carry_inward(bridge, buffer);
	if (lanes[INWARD].is_done && lanes[OUTWARD].is_done) {
		direct_release(bridge->direct);
		forget(bridge);
	}
}

/* A lane goes from the descriptor whose index is its direction to the other. */
static void describe(struct bridge *bridge, struct pollfd pair[DIRECTION_COUNT])
{
	int fds[DIRECTION_COUNT] = { [INWARD] = bridge->direct->rsocket, [OUTWARD] = bridge->end };

	pair[INWARD] = pair[OUTWARD] = (struct pollfd){ -1 };
	for (enum direction direction = INWARD; direction < DIRECTION_COUNT; direction++) {
		bool is_blocked = bridge->lanes[direction].is_blocked;
		unsigned side = is_blocked ? !direction : direction;

		if (may_carry(bridge, direction))
			pair[side] = (struct pollfd){ fds[side],
						      (short)(pair[side].events |
							      (is_blocked ? POLLOUT : POLLIN)) };
	}
	/* For its hang-up. */
	if (!bridge->lanes[INWARD].is_done)
		pair[OUTWARD].fd = bridge->end;
	bridge->polled = pair;
}

static void take_turn(void)
{
	struct pollfd *fds = calloc(1 + 2 * bridge_count, sizeof(*fds));
	nfds_t count = 1;

	if (!fds || is_short_of_descriptors) {
		sockets_unlock();
		usleep(REST_MS * 1000);
		sockets_lock();
		is_short_of_descriptors = false;
		free(fds);
		return;
	}
	fds[0] = (struct pollfd){ bell, POLLIN };
	list_for_each(node, &bridges) {
		describe(container_of(node, struct bridge, in_all), &fds[count]);
		count += DIRECTION_COUNT;
	}
	sockets_unlock();
	rpoll(fds, count, -1);
	sockets_lock();
	if (fds[0].revents)
		sys(read, bell, &(uint64_t){ 0 }, sizeof(uint64_t));
	list_for_each(node, &bridges) {
		struct bridge *bridge = container_of(node, struct bridge, in_all);
		const struct pollfd *pair = bridge->polled;

		if (pair && (pair[INWARD].revents || pair[OUTWARD].revents))
			serve(bridge, pair[OUTWARD].revents);
	}
	free(fds);
}

static void *run(void *unused)
{
	for (;;) {
		sockets_lock();
		take_turn();
		sockets_unlock();
	}
	return NULL;
}

static int start(void)
{
	int err;

	if (bell >= 0)
		return 0;
	bell = sys(eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK);
	err = bell < 0 ? bell : thread_start(run, NULL);
	if (err) {
		sys(close, bell);
		bell = -1;
	}
	return err;
}

static void copy_timeout(int from, int to, int name)
{
	struct timeval timeout;

	if (!sys(getsockopt, from, SOL_SOCKET, name, &timeout, &(socklen_t){ sizeof(timeout) }))
		sys(setsockopt, to, SOL_SOCKET, name, &timeout, sizeof(timeout));
}

int bridge_replace(struct direct *direct)
{
	int fd = direct->fd, end = start();

	if (!end)
		end = create(direct);
	if (end < 0)
		return end;
	copy_timeout(fd, end, SO_RCVTIMEO);
	copy_timeout(fd, end, SO_SNDTIMEO);
	sys(fcntl, end, F_SETFL, (long)sys(fcntl, fd, F_GETFL, 0L));
	sys(dup3, end, fd, sys(fcntl, fd, F_GETFD, 0L) & FD_CLOEXEC ? O_CLOEXEC : 0);
	sys(close, end);
	bridge_wake();
	return 0;
}

/* Waiting is left to libc's recv(), for its signals and its cancellation. */
int bridge_accept(int fd, int flags)
{
	char byte;
	int child, result;

	do {
		result = sys_result(recv(fd, &byte, 1, MSG_PEEK));
		if (result <= 0)
			return result ? result : -EINVAL;
		child = fd_receive(fd, &byte, 1);
	} while (child == -EAGAIN);
	if (child < 0)
		return child == -EPROTO ? -EMFILE : child;
	sys(fcntl, child, F_SETFD, flags & SOCK_CLOEXEC ? (long)FD_CLOEXEC : 0L);
	sys(fcntl, child, F_SETFL, flags & SOCK_NONBLOCK ? (long)O_NONBLOCK : 0L);
	return child;
}

void bridge_forget_in_child(void)
{
	list_for_each(node, &bridges) {
		struct bridge *bridge = container_of(node, struct bridge, in_all);

		direct_release(bridge->direct);
		forget(bridge);
	}
	sys(close, bell);
	bell = -1;
}

static bool has_unsent_data(void)
{
	bool has_any = false;

	sockets_lock();
	list_for_each(node, &bridges) {
		const struct bridge *bridge = container_of(node, struct bridge, in_all);
		int size = 0;

		sys(ioctl, bridge->end, FIONREAD, &size);
		has_any |= size && !bridge->lanes[OUTWARD].is_done;
	}
	sockets_unlock();
	return has_any;
}

/* What was written just before the exit has yet to cross. The rsockets linger after this. */
__attribute__((destructor)) static void finish_at_exit(void)
{
	uint64_t deadline_ns = clock_now_ns() + EXIT_WAIT_NS;

	while (bell >= 0 && has_unsent_data() && clock_now_ns() < deadline_ns)
		usleep(1000);
}
