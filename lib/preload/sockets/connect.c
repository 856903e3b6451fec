/* connect(), and the calls that return a socket's addresses. */
#include <fcntl.h>
#include <pthread.h>

#include "base/log.h"
#include "base/sys.h"
#include "preload/replace.h"
#include "preload/sockets/connection.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/options.h"
#include "preload/sockets/takeover.h"
#include "wire/address.h"

enum { LOCAL_HANDSHAKE_MS = 50 };

struct attempt {
	int fd, rsocket;
	union address local, remote;
	bool is_pending;
};

/* The label is written before the handshake ends, so ask the kernel's routes for the addresses. */
static int choose_addresses(struct attempt *attempt, const struct sockaddr *to, socklen_t size)
{
	union address bound = { 0 };
	int err = sys(getsockname, attempt->fd, &bound, &(socklen_t){ sizeof(bound) });
	int probe = err ? err : sys(socket, bound.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	uint16_t port = address_port(&bound.any);

	if (probe < 0)
		return probe;
	address_set_service(&bound, 0);
	if (bound.any.sa_family == AF_INET6)
		option_set(probe, IPPROTO_IPV6, IPV6_V6ONLY,
			   option_get(attempt->fd, IPPROTO_IPV6, IPV6_V6ONLY));
	err = sys(bind, probe, &bound, address_size(&bound.any));
	if (!err)
		err = sys(connect, probe, to, size);
	if (!err)
		err = sys(getpeername, probe, &attempt->remote, &(socklen_t){ sizeof(bound) });
	if (!err && to->sa_family != bound.any.sa_family)
		err = -EAFNOSUPPORT;
	sys(getsockname, probe, &attempt->local, &(socklen_t){ sizeof(bound) });
	sys(close, probe);
	address_set_service(&attempt->local, port);
	return err;
}

static int hand_over(struct bridge *bridge, int program_end, void *argument)
{
	const struct attempt *attempt = argument;

	connection_prepare(bridge, program_end);
	if (attempt->is_pending)
		bridge->filler = fill_send_buffer(program_end);
	takeover(attempt->fd, program_end, -1);
	return 0;
}

static int create_bridge(struct attempt *attempt)
{
	struct bridge *bridge, model = connection_model(attempt->rsocket);
	int err;

	memcpy(&model.label.remote, &attempt->remote, sizeof(model.label.remote));
	bridges_lock();
	err = bridge_create(&model, hand_over, attempt, &bridge);
	if (!err)
		bridge->serve(bridge);
	bridges_unlock();
	return err;
}

static void close_rsocket(void *attempt)
{
	rclose(((struct attempt *)attempt)->rsocket);
}

static bool is_local(const struct attempt *attempt)
{
	union ibv_gid from = address_gid(&attempt->local.any);
	union ibv_gid to = address_gid(&attempt->remote.any);

	return gid_is_loopback(&to) || gid_equal(&from, &to);
}

/* Nobody listens at a local address that we can bind. */
static bool is_unused(const union address *address)
{
	int probe = rsocket(address->any.sa_family, SOCK_STREAM | RSOCKET_HIDDEN, 0);
	bool is_free = probe >= 0 && !rbind(probe, &address->any, sizeof(*address));

	rclose(probe);
	return is_free;
}

/*
 * Returns what connect() is to return. Within one host the answer comes at once, so even a
 * nonblocking call waits for it, as TCP's does. After a refusal it can then still try TCP.
 */
static int shake_hands(struct attempt *attempt)
{
	struct pollfd answer = { attempt->rsocket, POLLOUT };
	int err;

	rfcntl(attempt->rsocket, F_SETFL, sys(fcntl, attempt->fd, F_GETFL, 0L));
	if (rbind(attempt->rsocket, &attempt->local.any, sizeof(attempt->local)))
		return -errno;
	err = sys_result(rconnect(attempt->rsocket, &attempt->remote.any, sizeof(attempt->remote)));
	/* On a busy machine even a refusal can be late. */
	if (err == -EINPROGRESS && is_local(attempt) &&
	    rpoll(&answer, 1, LOCAL_HANDSHAKE_MS) <= 0 && is_unused(&attempt->remote))
		return -ECONNREFUSED;
	if (answer.revents && rgetpeername(attempt->rsocket, NULL, NULL) && errno == ENOTCONN)
		return -ECONNREFUSED;
	attempt->is_pending = (err == -EINPROGRESS || err == -EINTR) && !answer.revents;
	return err;
}

/* Returns whether the socket is now bridged, with what connect() is to return in *result. */
static bool connect_by_rdma(int fd, const struct sockaddr *to, socklen_t size, int *result)
{
	struct attempt attempt = { .fd = fd };
	int err;

	if (!takeover_is_possible(fd) || choose_addresses(&attempt, to, size))
		return false;
	attempt.rsocket = rsocket_like(fd);
	if (attempt.rsocket < 0)
		return false;
	pthread_cleanup_push(close_rsocket, &attempt);
	err = *result = shake_hands(&attempt);
	if (!err || err == -EINPROGRESS || err == -EINTR)
		err = create_bridge(&attempt);
	pthread_cleanup_pop(err);
	if (err)
		log_debug("trying TCP for %s: %s", address_text(to).text, strerror(-err));
	return !err;
}

/* A nonblocking program may call connect() again to learn how the first call has ended. */
static int connect_again(int fd, const struct label *label)
{
	struct bridge *bridge = label->is_listener ? NULL : bridge_enter(fd);
	struct label ours;
	int err = -EISCONN;

	if (bridge) {
		err = sys_result(
			rconnect(bridge->rsocket, &label->remote.any, sizeof(label->remote)));
		bridge->serve(bridge);
		bridges_unlock();
	}
	if (!label_read_peer(fd, &ours) || !ours.has_failed_to_connect)
		return err;
	option_get(fd, SOL_SOCKET, SO_ERROR);
	return -ours.error;
}

/* If the handshake fails by RDMA, the other side may still be listening by TCP. */
REPLACE(int, connect, int fd, const struct sockaddr *to, socklen_t size)
{
	int result, saved_errno = errno;
	struct label label;

	if (label_read(fd, &label))
		return (int)sys_return(connect_again(fd, &label));
	if (!connect_by_rdma(fd, to, size, &result)) {
		errno = saved_errno;
		return NEXT(connect)(fd, to, size);
	}
	return (int)sys_return(result);
}

static int give_address(const union ip_address *from, struct sockaddr *to, socklen_t *size)
{
	union address copy;

	return (int)sys_return(address_copy(&copy, &from->any) ? address_give(&copy, to, size)
							       : -ENOTCONN);
}

REPLACE(int, getsockname, int fd, struct sockaddr *address, socklen_t *size)
{
	struct label label;

	return label_read(fd, &label) ? give_address(&label.local, address, size)
				      : NEXT(getsockname)(fd, address, size);
}

/* Programs test a nonblocking connect with this call, so it fails until that has succeeded. */
REPLACE(int, getpeername, int fd, struct sockaddr *address, socklen_t *size)
{
	struct label label, ours;
	struct bridge *bridge;
	bool is_connecting = false;

	if (!label_read(fd, &label))
		return NEXT(getpeername)(fd, address, size);
	bridge = bridge_enter(fd);
	if (bridge) {
		is_connecting = bridge->filler;
		bridges_unlock();
	}
	if (is_connecting || label_read_peer(fd, &ours))
		return (int)sys_return(-ENOTCONN);
	return give_address(&label.remote, address, size);
}
