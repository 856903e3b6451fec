/* The calls that make a socket, and give it its addresses. */
#include <fcntl.h>
#include <stdarg.h>

#include "rsocket/datagram/datagram.h"
#include "rsocket/handover.h"
#include "rsocket/poll/epoll.h"
#include "rsocket/service.h"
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
	mutex_lock(&socket->lock);
	socket->options.is_nonblocking = type & SOCK_NONBLOCK;
	socket->is_hidden = kind == SOCK_STREAM && type & RSOCKET_HIDDEN;
	fd = kind == SOCK_DGRAM ? socket_publish(socket, datagrams_open(socket))
				: socket_publish_anew(socket);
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
	has_peer = socket->ops == &connection_ops ? stream_has_connected(socket->stream)
						  : socket->remote.any.sa_family;
	return (int)socket_leave(socket, has_peer ? address_give(&socket->remote, addr, addrlen)
						  : -ENOTCONN);
}

static int control(struct rsocket *socket, int command, va_list arguments)
{
	switch (command) {
	case F_GETFL:
		return socket->options.is_nonblocking ? O_NONBLOCK : 0;
	case F_SETFL:
		socket->options.is_nonblocking = va_arg(arguments, int) & O_NONBLOCK;
		return 0;
	case RSOCKET_SET_CALLBACK:
		return poll_set_call_back(socket, va_arg(arguments, rsocket_callback *));
	default:
		return -ENOTSUP;
	}
}

static int await_delivery(int timeout_ms)
{
	int result = streams_await_delivery(timeout_ms * NS_PER_MS);

	service_stop_if_idle();
	return result;
}

static int control_process(int command, va_list arguments)
{
	switch (command) {
	case RSOCKET_AWAIT_DELIVERY:
		return await_delivery(va_arg(arguments, int));
	case RSOCKET_IS_IN_USE:
		return service_exists();
	case RSOCKET_PAUSE:
		return handover_pause();
	case RSOCKET_FORK:
		return handover_fork();
	case RSOCKET_RESUME:
		return handover_resume();
	default:
		return -EBADF;
	}
}

EXPORT int rfcntl(int fd, int cmd, ...)
{
	struct rsocket *socket = socket_enter(fd);
	va_list arguments;
	ssize_t result;

	va_start(arguments, cmd);
	if (socket)
		result = socket_leave(socket, control(socket, cmd, arguments));
	else
		result = sys_return(fd == -1 ? control_process(cmd, arguments) : -EBADF);
	va_end(arguments);
	return (int)result;
}
