/*
 * Listening and accepting. The program's end of a listener's bridge receives each connection as a
 * passed descriptor. Its original TCP socket listens too, so that the kernel keeps the port and
 * applies its rules for sharing it; a connection that arrives there is passed on as it is.
 */
#include "preload/sockets/listener.h"

#include <fcntl.h>
#include <limits.h>

#include "base/descriptor.h"
#include "base/fd_passing.h"
#include "base/log.h"
#include "preload/replace.h"
#include "preload/sockets/connection.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/notes.h"
#include "preload/sockets/options.h"
#include "preload/sockets/takeover.h"
#include "wire/address.h"

/* Returns a nonblocking rsocket that listens at the address of @tcp; or -errno. */
static int listen_by_rdma(int tcp, const struct label *label, int backlog)
{
	int err, rsocket = rsocket_like(tcp);

	if (rsocket < 0)
		return rsocket;
	if (!rfcntl(rsocket, F_SETFL, O_NONBLOCK) &&
	    !rbind(rsocket, &label->local.any, sizeof(label->local)) && !rlisten(rsocket, backlog))
		return rsocket;
	err = -errno;
	rclose(rsocket);
	/* The RDMA CM reports a conflict between wildcards as EADDRNOTAVAIL. */
	return err == -EADDRNOTAVAIL &&
			       gid_is_any((union ibv_gid[]){ address_gid(&label->local.any) })
		       ? -EADDRINUSE
		       : err;
}

/*
 * Queue one byte, which accept() removes. If the connection is never accepted, its end closes with
 * that byte unread, and the bridge resets the peer.
 */
static int pass_to_program(struct bridge *bridge, int program_end, void *listener)
{
	connection_prepare(bridge, program_end);
	if (sys(write, bridge->end, "", 1L) < 0)
		return -ENOBUFS;
	return fd_send(((struct bridge *)listener)->end, "", 1, program_end);
}

/* These return 0 if they passed on a connection, or -errno. */

static int pass_rdma_connection(struct bridge *listener)
{
	struct bridge *bridge, model;
	int err;

	if (listener->accepted < 0 && listener->rsocket >= 0)
		listener->accepted = raccept(listener->rsocket, NULL, NULL);
	if (listener->accepted < 0)
		return listener->rsocket < 0 ? -EAGAIN : -errno;
	model = connection_model(listener->accepted);
	err = bridge_create(&model, pass_to_program, listener, &bridge);
	if (err)
		return err;
	listener->accepted = -1;
	bridge->serve(bridge);
	return 0;
}

static int pass_tcp_connection(struct bridge *listener)
{
	int fd = sys_own(accept4, listener->tcp, NULL, NULL, SOCK_CLOEXEC);
	int err = fd < 0 ? fd : fd_send(listener->end, "", 1, fd);

	if (fd >= 0 && err)
		log_warn("a TCP connection was dropped: %s", strerror(-err));
	sys(close, fd);
	return err;
}

static void destroy(struct bridge *listener)
{
	rshutdown(listener->accepted, RSOCKET_SHUT_RESET);
	rclose(listener->accepted);
	bridge_destroy(listener);
}

/* With SO_REUSEPORT another listener may have the RDMA port, until it closes. */
static void try_for_rdma_port(struct bridge *listener)
{
	if (listener->rsocket >= 0 || !descriptor_is_ours(listener->tcp))
		return;
	listener->rsocket = listen_by_rdma(listener->tcp, &listener->label, listener->backlog);
	bridge_await(listener, BRIDGE_RSOCKET, listener->rsocket >= 0 ? EPOLLIN : 0);
}

/*
 * Our end has the smallest send buffer, so only a few connections wait there. The others wait in
 * the rsocket, where they take up none of the program's descriptors.
 */
static void serve(struct bridge *listener)
{
	short events =
		descriptor_is_ours(listener->end) ? poll_now(listener->end, POLLOUT) : POLLHUP;
	int rdma_err = 0, tcp_err = 0;
	uint32_t arrivals;
	bool is_short; /* of descriptors or memory */

	if (events & POLLHUP) {
		destroy(listener);
		bridges_each(is_listener, try_for_rdma_port);
		return;
	}
	try_for_rdma_port(listener);
	for (; events & POLLOUT && !(rdma_err && tcp_err);
	     events = poll_now(listener->end, POLLOUT)) {
		rdma_err = pass_rdma_connection(listener);
		tcp_err = pass_tcp_connection(listener);
	}
	is_short = (rdma_err && rdma_err != -EAGAIN) || (tcp_err && tcp_err != -EAGAIN);
	arrivals = events & POLLOUT && !is_short ? EPOLLIN : 0;
	if (is_short || listener->rsocket < 0)
		bridge_retry_later(listener);
	bridge_await(listener, BRIDGE_END, events & POLLOUT ? EPOLLHUP : EPOLLOUT);
	bridge_await(listener, BRIDGE_TCP, arrivals);
	bridge_await(listener, BRIDGE_RSOCKET, listener->rsocket >= 0 ? arrivals : 0);
}

/* As with TCP, the program's end is never writable, and shutting down reading ends the listener. */
static int hand_over(struct bridge *listener, int program_end, void *argument)
{
	int fd = *(int *)argument, tcp = sys(fcntl, fd, F_DUPFD_CLOEXEC, 0L);

	if (tcp < 0)
		return tcp;
	option_set(program_end, SOL_SOCKET, SO_SNDBUF, 0);
	option_set(listener->end, SOL_SOCKET, SO_SNDBUF, 0);
	fill_send_buffer(program_end);
	sys(shutdown, program_end, SHUT_WR);
	takeover(fd, program_end, tcp);
	listener->tcp = descriptor_adopt(tcp);
	sys(fcntl, listener->tcp, F_SETFL, (long)O_NONBLOCK);
	return 0;
}

/* @fd has just begun to listen by TCP. If its address has no device, it stays a plain socket. */
static int add_rdma(int fd, int backlog)
{
	struct bridge *listener, model = {
		.serve = serve, .label.is_listener = true, .backlog = backlog, .accepted = -1
	};
	int err;

	sys(getsockname, fd, &model.label.local, &(socklen_t){ sizeof(model.label.local) });
	model.rsocket = listen_by_rdma(fd, &model.label, backlog);
	if (model.rsocket < 0 &&
	    (option_get(fd, SOL_SOCKET, SO_REUSEPORT) != 1 || model.rsocket != -EADDRINUSE)) {
		log_debug("no RDMA at %s: %s", address_text(&model.label.local.any).text,
			  strerror(-model.rsocket));
		return model.rsocket == -EADDRINUSE || model.rsocket == -EMFILE ? model.rsocket : 0;
	}
	bridges_lock();
	err = bridge_create(&model, hand_over, &fd, &listener);
	if (!err)
		serve(listener);
	bridges_unlock();
	if (err)
		rclose(model.rsocket);
	return err;
}

static int change_backlog(int fd, const struct label *label, int backlog)
{
	struct bridge *listener;

	if (!label->is_listener || poll_now(fd, 0) & POLLHUP)
		return -EINVAL;
	listener = bridge_enter(fd);
	if (listener) {
		listener->backlog = backlog;
		rlisten(listener->rsocket, backlog);
		sys_own(listen, listener->tcp, backlog);
		bridges_unlock();
	}
	return 0;
}

/*
 * A listener that another process has just closed may still hold its port here. So after
 * EADDRINUSE, serve the bridges and return true, for the caller to try again.
 */
static bool has_freed_ports(int result)
{
	if (!result || errno != EADDRINUSE || !bridges_were_used())
		return false;
	if (bridges_enter()) {
		bridges_serve_ready();
		bridges_unlock();
	}
	return true;
}

REPLACE(int, bind, int fd, const struct sockaddr *address, socklen_t size)
{
	int result = NEXT(bind)(fd, address, size);

	return has_freed_ports(result) ? NEXT(bind)(fd, address, size) : result;
}

REPLACE(int, listen, int fd, int backlog)
{
	bool is_candidate = takeover_is_possible(fd);
	struct label label;
	int result;

	if (label_read(fd, &label))
		return (int)sys_return(change_backlog(fd, &label, backlog));
	result = NEXT(listen)(fd, backlog);
	if (has_freed_ports(result))
		result = NEXT(listen)(fd, backlog);
	if (result || !is_candidate)
		return result;
	bridges_begin_unlocked_use();
	result = add_rdma(fd, backlog);
	bridges_end_unlocked_use();
	if (result)
		sys(shutdown, fd, SHUT_RD);
	return (int)sys_return(result);
}

/* Accepting */

/* The kernel drops a passed descriptor that finds no free number, so look for one first. */
static int receive_connection(int fd)
{
	int spare = sys(fcntl, fd, F_DUPFD_CLOEXEC, 0L);

	sys(close, spare);
	return spare < 0 ? spare : fd_receive(fd, &(char){ 0 }, 1);
}

/* The listener is served first, so that connections are not reported one wake-up at a time. */
static int take_connection(int fd)
{
	struct bridge *listener = bridge_enter(fd);
	int child;

	if (listener)
		serve(listener);
	child = receive_connection(fd);
	if (listener)
		bridges_unlock();
	return child;
}

/* libc's recv() does the waiting, with its signals, timeouts and cancellation. */
static int await_connection(int fd)
{
	for (;;) {
		int result = poll_now(fd, 0) & POLLHUP ? -EINVAL : take_connection(fd);

		if (result != -EAGAIN)
			return result == -EPROTO || result == -ECONNRESET ? -ECONNABORTED : result;
		result = sys_result(NEXT_LIKE(recv, recv)(fd, &(char){ 0 }, 1, MSG_PEEK));
		if (result < 0 && result != -ECONNRESET)
			return result;
	}
}

REPLACE(int, accept4, int fd, struct sockaddr *address, socklen_t *size, int flags)
{
	union address peer = { 0 };
	struct label label;
	int child;

	if (!label_read(fd, &label) || !label.is_listener ||
	    flags & ~(SOCK_CLOEXEC | SOCK_NONBLOCK))
		return NEXT(accept4)(fd, address, size, flags);
	child = await_connection(fd);
	if (child < 0)
		return (int)sys_return(child);
	sys(fcntl, child, F_SETFD, flags & SOCK_CLOEXEC ? (long)FD_CLOEXEC : 0L);
	sys(fcntl, child, F_SETFL, flags & SOCK_NONBLOCK ? (long)O_NONBLOCK : 0L);
	if (label_read(child, &label)) {
		sys(recvfrom, child, &(char){ 0 }, 1L, MSG_DONTWAIT, NULL, NULL);
		hint_set(notes_new(child), socket_id(child));
		options_inherit(fd, child);
		address_copy(&peer, &label.remote.any);
	} else {
		sys(getsockopt, child, SOL_SOCKET, SO_PEERNAME, &peer,
		    &(socklen_t){ option_get(child, SOL_SOCKET, SO_DOMAIN) == AF_INET
					  ? sizeof(peer.v4)
					  : sizeof(peer.v6) });
	}
	address_give(&peer, address, size);
	return child;
}

REPLACE(int, accept, int fd, struct sockaddr *address, socklen_t *size)
{
	return replaced_accept4(fd, address, size, 0);
}

/* Moving to another process */

/* Connections that are already made cannot move, so they are all queued for the program first. */
static void suspend(struct bridge *listener)
{
	option_set(listener->end, SOL_SOCKET, SO_SNDBUF, INT_MAX / 2);
	while (poll_now(listener->end, POLLOUT) & POLLOUT && !pass_rdma_connection(listener))
		continue;
	option_set(listener->end, SOL_SOCKET, SO_SNDBUF, 0);
	rclose(listener->accepted);
	listener->accepted = -1;
	bridge_suspend(listener);
}

void listeners_suspend(void)
{
	bridges_each(is_listener, suspend);
}

void listeners_resume(void)
{
	int err = bridges_any(is_listener) ? bridges_start() : 0;

	if (err)
		log_warn("cannot go on listening: %s", strerror(-err));
	bridges_each(is_listener, err ? destroy : serve);
}
