/* The calls that make a TCP socket direct, and shut it down. */
#include <netinet/tcp.h>

#include "base/sys.h"
#include "preload/replace.h"
#include "preload/sockets/bridge.h"
#include "wire/address.h"

static int integer_option(int fd, int name)
{
	int value = -1;

	sys(getsockopt, fd, SOL_SOCKET, name, &value, &(socklen_t){ sizeof(value) });
	return value;
}

/* The kernel's buffer sizes are only where it starts from, so they are not among these. */
static void copy_options(int fd, int rsocket)
{
	static const int options[][2] = {
		{ SOL_SOCKET, SO_REUSEADDR },  { SOL_SOCKET, SO_KEEPALIVE },
		{ SOL_SOCKET, SO_LINGER },     { SOL_SOCKET, SO_RCVTIMEO },
		{ SOL_SOCKET, SO_SNDTIMEO },   { IPPROTO_TCP, TCP_KEEPIDLE },
		{ IPPROTO_IPV6, IPV6_V6ONLY },
	};

	for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
		struct timeval largest;
		socklen_t size = sizeof(largest);

		if (!sys(getsockopt, fd, options[i][0], options[i][1], &largest, &size))
			rsetsockopt(rsocket, options[i][0], options[i][1], &largest, size);
	}
	direct_copy_flags(fd, rsocket);
}

/* One that is connected or listening already was given to the program so, and stays TCP. */
static bool is_fresh_tcp(int fd)
{
	struct tcp_info info;

	return integer_option(fd, SO_TYPE) == SOCK_STREAM &&
	       integer_option(fd, SO_PROTOCOL) == IPPROTO_TCP &&
	       !sys(getsockopt, fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }) &&
	       info.tcpi_state == TCP_CLOSE;
}

/* An rsocket with the options and the binding of @fd; or -errno. */
static int twin_of(int fd)
{
	union address local = { 0 };
	int err, twin = is_fresh_tcp(fd)
				? sys_result(rsocket(integer_option(fd, SO_DOMAIN), SOCK_STREAM, 0))
				: -ENOTSUP;

	if (twin < 0)
		return twin;
	copy_options(fd, twin);
	err = sys(getsockname, fd, &local, &(socklen_t){ sizeof(local) });
	if (!err &&
	    (address_port(&local.any) || !gid_is_any((union ibv_gid[]){ address_gid(&local.any) })))
		err = sys_result(rbind(twin, &local.any, sizeof(local)));
	if (err)
		rclose(twin);
	return err ? err : twin;
}

/* Without a device, or with none at its address, a socket is left to TCP. */
static int start_listening(int fd, int backlog)
{
	struct label label;
	int twin, result;

	if (label_read(fd, &label))
		return (int)sys_return(label.is_listener ? 0 : -EINVAL);
	twin = twin_of(fd);
	if (twin < 0)
		return twin == -EADDRINUSE ? (int)sys_return(twin)
					   : NEXT_LIKE(listen, start_listening)(fd, backlog);
	result = sys_result(rlisten(twin, backlog));
	if (result)
		rclose(twin);
	return (int)sys_return(result ? result : direct_add(fd, twin, true));
}

REPLACE(int, listen, int fd, int backlog)
{
	return EITHER(fd, OUTWARD, rlisten(twin, backlog), start_listening(fd, backlog));
}

/* If the call itself fails, the other end may still be listening by TCP. */
static int start_connecting(int fd, const struct sockaddr *address, socklen_t size)
{
	int twin = twin_of(fd), err;

	if (twin < 0)
		return NEXT_LIKE(connect, start_connecting)(fd, address, size);
	err = sys_result(rconnect(twin, address, size));
	if (err && err != -EINPROGRESS && err != -EINTR) {
		rclose(twin);
		return NEXT_LIKE(connect, start_connecting)(fd, address, size);
	}
	twin = direct_add(fd, twin, false);
	return (int)sys_return(twin ? twin : err);
}

REPLACE(int, connect, int fd, const struct sockaddr *address, socklen_t size)
{
	return EITHER(fd, OUTWARD, rconnect(twin, address, size),
		      start_connecting(fd, address, size));
}

static int accept_directly(int listener, struct sockaddr *address, socklen_t *size, int flags)
{
	int twin = sys_result(raccept(listener, address, size)), fd, err;
	union address local;

	if (twin < 0)
		return twin;
	rgetsockname(twin, &local.any, &(socklen_t){ sizeof(local) });
	fd = sys(socket, local.any.sa_family, SOCK_STREAM | flags, 0);
	if (fd < 0) {
		rclose(twin);
		return fd;
	}
	direct_copy_flags(fd, twin);
	err = direct_add(fd, twin, false);
	if (err)
		sys(close, fd);
	return err ? err : fd;
}

static int accept_otherwise(int fd, struct sockaddr *address, socklen_t *size, int flags)
{
	struct label label;
	int child;

	if (!label_read(fd, &label) || !label.is_listener)
		return NEXT_LIKE(accept4, accept_otherwise)(fd, address, size, flags);
	child = bridge_accept(fd, flags);
	if (child >= 0 && label_read(child, &label))
		label_give(&label.remote, address, size);
	return (int)sys_return(child);
}

REPLACE(int, accept4, int fd, struct sockaddr *address, socklen_t *size, int flags)
{
	return EITHER(fd, INWARD, (int)sys_return(accept_directly(twin, address, size, flags)),
		      accept_otherwise(fd, address, size, flags));
}

REPLACE(int, accept, int fd, struct sockaddr *address, socklen_t *size)
{
	return replaced_accept4(fd, address, size, 0);
}

REPLACE(int, shutdown, int fd, int how)
{
	return EITHER(fd, OUTWARD, rshutdown(twin, how), NEXT(shutdown)(fd, how));
}
