/* The calls that make a socket, and give it its addresses. */
#include <fcntl.h>
#include <stdarg.h>
#include <sys/eventfd.h>

#include "rsocket/datagram/datagram.h"
#include "rsocket/stream/stream.h"
#include "rsocket/wait.h"

static bool is_supported(int family, int type, int protocol)
{
	if (family != AF_INET && family != AF_INET6 && (family != AF_IB || type != SOCK_STREAM))
		return false;
	if (type == SOCK_STREAM)
		return !protocol || protocol == IPPROTO_TCP;
	return type == SOCK_DGRAM && (!protocol || protocol == IPPROTO_UDP);
}

static int check_devices(void)
{
	struct ibv_context **devices = rdma_get_devices(NULL);

	rdma_free_devices(devices);
	return devices ? 0 : last_error();
}

/* A stream's descriptor is an eventfd, whose only job is to reserve the number. */
EXPORT int rsocket(int domain, int type, int protocol)
{
	int kind = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC);
	int fd = is_supported(domain, kind, protocol) ? check_devices() : -ENOTSUP;
	struct rsocket *socket = fd ? NULL : socket_new(&unconnected_ops, domain, kind);

	if (!socket)
		return (int)sys_return(fd ? fd : -ENOMEM);
	pthread_mutex_lock(&socket->lock);
	socket->options.is_nonblocking = type & SOCK_NONBLOCK;
	fd = socket_publish(socket, kind == SOCK_DGRAM ? datagrams_open(socket)
						       : sys(eventfd2, 0, EFD_CLOEXEC));
	if (fd < 0)
		socket->ops->close(socket);
	else
		socket_hold(socket);
	return (int)socket_leave(socket, fd);
}

EXPORT int rbind(int fd, const struct sockaddr *addr, socklen_t addrlen)
{
	struct rsocket *socket = socket_enter(fd);
	union address address;
	int err;

	if (!socket)
		return -1;
	err = socket->ops->bind ? address_take(&address, socket->family, addr, addrlen) : -EINVAL;
	return (int)socket_leave(socket, err ? err : socket->ops->bind(socket, &address));
}

static int check_connected(struct rsocket *socket, void *unused)
{
	int err = socket->ops->connect(socket, NULL);

	if (err == -EALREADY)
		return -EAGAIN;
	return err == -EISCONN ? 0 : err;
}

/* As with TCP, the next connect() reports the result of a nonblocking one, once. */
static int connect_to(struct rsocket *socket, const union address *address)
{
	int err = socket->ops->connect(socket, address), pending = err;

	if (err != -EINPROGRESS && !socket->has_unreported_connect)
		return err;
	socket->has_unreported_connect = true;
	err = wait_until(socket, check_connected, NULL,
			 wait_deadline(socket, 0, &socket->options.send_timeout));
	socket->has_unreported_connect = err == -EAGAIN || err == -EINTR;
	return err == -EAGAIN ? pending : err;
}

EXPORT int rconnect(int fd, const struct sockaddr *addr, socklen_t addrlen)
{
	struct rsocket *socket = socket_enter(fd);
	union address address;
	int err;

	if (!socket)
		return -1;
	err = socket->ops->connect ? address_take(&address, socket->family, addr, addrlen)
				   : -EINVAL;
	return (int)socket_leave(socket, err ? err : connect_to(socket, &address));
}

EXPORT int rshutdown(int fd, int how)
{
	struct rsocket *socket = socket_enter(fd);

	if (!socket)
		return -1;
	if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
		return (int)socket_leave(socket, -EINVAL);
	return (int)socket_leave(socket, socket->ops->shutdown ? socket->ops->shutdown(socket, how)
							       : -ENOTCONN);
}

EXPORT int rgetsockname(int fd, struct sockaddr *addr, socklen_t *addrlen)
{
	struct rsocket *socket = socket_enter(fd);

	return socket ? (int)socket_leave(socket, address_give(&socket->local, addr, addrlen)) : -1;
}

EXPORT int rgetpeername(int fd, struct sockaddr *addr, socklen_t *addrlen)
{
	struct rsocket *socket = socket_enter(fd);
	bool has_peer;

	if (!socket)
		return -1;
	has_peer = socket->ops == &connection_ops ? stream_has_connected(socket->stream)
						  : socket->remote.any.sa_family;
	return (int)socket_leave(socket, has_peer ? address_give(&socket->remote, addr, addrlen)
						  : -ENOTCONN);
}

EXPORT int rfcntl(int fd, int cmd, ...)
{
	struct rsocket *socket = socket_enter(fd);
	va_list arguments;

	if (!socket)
		return -1;
	if (cmd == F_GETFL)
		return (int)socket_leave(socket, socket->options.is_nonblocking ? O_NONBLOCK : 0);
	if (cmd != F_SETFL)
		return (int)socket_leave(socket, -ENOTSUP);
	va_start(arguments, cmd);
	socket->options.is_nonblocking = va_arg(arguments, int) & O_NONBLOCK;
	va_end(arguments);
	return (int)socket_leave(socket, 0);
}
