/* The calls that make a socket, and give it its addresses. */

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

/* This opens no device. */
static int check_devices(void)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	if (!devices)
		return errno == ENOSYS ? -ENODEV : last_error();
	ibv_free_device_list(devices);
	return count ? 0 : -ENODEV;
}

EXPORT int rsocket(int domain, int type, int protocol)
{
	int kind = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC | RSOCKET_HIDDEN);
	int fd = is_supported(domain, kind, protocol) ? check_devices() : -ENOTSUP;
	struct rsocket *socket = fd ? NULL : socket_new(&unconnected_ops, domain, kind);

	if (!socket)
		return (int)sys_return(fd ? fd : -ENOMEM);
	socket->options.is_nonblocking = type & SOCK_NONBLOCK;
	socket->is_hidden = kind == SOCK_STREAM && type & RSOCKET_HIDDEN;
	fd = kind == SOCK_DGRAM ? socket_publish(socket, datagrams_open(socket))
				: socket_publish_anew(socket);
	return socket_finish_opening(socket, fd);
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
	if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR && how != RSOCKET_SHUT_RESET)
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
	has_peer = socket->ops == &connection_ops ? socket_has_connected(socket)
						  : socket->remote.any.sa_family;
	return (int)socket_leave(socket, has_peer ? address_give(&socket->remote, addr, addrlen)
						  : -ENOTCONN);
}
