/* connect(), and the calls that return a socket's addresses. */
#include <fcntl.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/sys.h"
#include "preload/replace.h"
#include "preload/sockets/connection.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/errors.h"
#include "preload/sockets/takeover.h"
#include "wire/address.h"

/*
 * How long a connect waits for an answer by RDMA. Another host without RDMA may never send one, so
 * an unknown server gets little time. One that is likely to have RDMA gets enough for a second REQ.
 */
enum { LOCAL_ANSWER_MS = 50, LATE_ANSWER_MS = 2000, SHORT_ANSWER_MS = 8, LONG_ANSWER_MS = 200 };

/* How long a nonblocking connect waits to see whether TCP is refused as well. */
enum { TCP_REFUSAL_MS = 2 };

/* What recent connects have shown, so that those to a server without RDMA need not all try that. */
enum server_kind {
	SERVER_UNKNOWN,
	SERVER_RDMA,
	SERVER_TCP,    /* it did not answer by RDMA, and did not refuse by TCP */
	SERVER_ABSENT, /* it could be reached in neither way */
};

/* Servers may share an entry, and threads race. A connect then is slower, or uses TCP. */
static struct server {
	_Atomic uint64_t key, seen_ns;
	_Atomic enum server_kind kind;
} servers[251]; /* a prime */

static uint64_t key_of(const union address *server)
{
	return gid_hash((union ibv_gid[]){ address_gid(&server->any) }) * 65537 +
	       address_port(&server->any);
}

static void remember_server(const union address *address, enum server_kind kind)
{
	struct server *server = &servers[key_of(address) % ARRAY_SIZE(servers)];

	server->seen_ns = clock_now_ns();
	server->kind = kind;
	server->key = key_of(address);
}

/* All but SERVER_RDMA are forgotten after a second, since a server may start or have been slow. */
static enum server_kind recall_server(const union address *address)
{
	const struct server *server = &servers[key_of(address) % ARRAY_SIZE(servers)];
	enum server_kind kind = server->key == key_of(address) ? server->kind : SERVER_UNKNOWN;

	return kind == SERVER_RDMA || clock_now_ns() < server->seen_ns + NS_PER_S ? kind
										  : SERVER_UNKNOWN;
}

struct attempt {
	int fd, rsocket;
	union address local, remote;
	bool is_pending;
	int result; /* what connect() is to return, if the socket is bridged */
};

/* The label needs the addresses before the handshake ends, so a UDP socket finds them. */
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
	if (!err) {
		attempt->rsocket = -1;
		bridge->serve(bridge);
	}
	bridges_unlock();
	return err;
}

static void end_attempt(void *attempt)
{
	rclose(((struct attempt *)attempt)->rsocket);
	bridges_end_unlocked_use();
}

static bool is_local(const struct attempt *attempt)
{
	union ibv_gid from = address_gid(&attempt->local.any);
	union ibv_gid to = address_gid(&attempt->remote.any);

	return gid_is_loopback(&to) || gid_equal(&from, &to);
}

/* If we can bind a local address, nobody listens there. */
static bool is_unused(const union address *address)
{
	int probe = rsocket(address->any.sa_family, SOCK_STREAM | RSOCKET_HIDDEN, 0);
	bool is_free = probe >= 0 && !rbind(probe, &address->any, sizeof(*address));

	rclose(probe);
	return is_free;
}

static int start_handshake(const struct attempt *attempt, int flags)
{
	rfcntl(attempt->rsocket, F_SETFL, flags);
	if (rbind(attempt->rsocket, &attempt->local.any, sizeof(attempt->local)))
		return -errno;
	return sys_result(
		rconnect(attempt->rsocket, &attempt->remote.any, sizeof(attempt->remote)));
}

/*
 * These return what connect() is to return. Even a nonblocking call waits for the answer, so that
 * after a refusal it can still try TCP.
 */

/* Within one host a refusal comes at once, so silence means that a listener is busy. */
static int shake_hands_locally(struct attempt *attempt, int flags)
{
	struct pollfd answer = { attempt->rsocket, POLLOUT };
	int err = start_handshake(attempt, flags);

	/*
	 * On a busy machine any answer can be late. If the port is free by now, one is on its way:
	 * a refusal, or the acceptance of a listener that has closed since.
	 */
	if (err == -EINPROGRESS && rpoll(&answer, 1, LOCAL_ANSWER_MS) <= 0 &&
	    is_unused(&attempt->remote) && rpoll(&answer, 1, LATE_ANSWER_MS) <= 0)
		return -ECONNREFUSED;
	if (answer.revents && rsocket_lacks_peer(attempt->rsocket))
		return -ECONNREFUSED;
	attempt->is_pending = (err == -EINPROGRESS || err == -EINTR) && !answer.revents;
	return err;
}

static int shake_hands_remotely(const struct attempt *attempt, int flags, int answer_ms)
{
	int err;

	rsetsockopt(attempt->rsocket, SOL_RDMA, RSOCKET_ANSWER_MS, &answer_ms, sizeof(int));
	err = start_handshake(attempt, 0);
	while (err == -EINTR || err == -EINPROGRESS || err == -EALREADY)
		err = sys_result(
			rconnect(attempt->rsocket, &attempt->remote.any, sizeof(attempt->remote)));
	return !err && flags & O_NONBLOCK ? -EINPROGRESS : err;
}

/* Returns 0 if the socket is now bridged, or -errno. */
static int connect_by_rdma(struct attempt *attempt, int answer_ms)
{
	int err, flags = sys(fcntl, attempt->fd, F_GETFL, 0L);

	bridges_begin_unlocked_use();
	err = attempt->rsocket = rsocket_like(attempt->fd);
	pthread_cleanup_push(end_attempt, attempt);
	if (err >= 0)
		err = attempt->result = is_local(attempt)
						? shake_hands_locally(attempt, flags)
						: shake_hands_remotely(attempt, flags, answer_ms);
	if (!err || err == -EINPROGRESS || err == -EINTR)
		err = create_bridge(attempt);
	pthread_cleanup_pop(true);
	if (err)
		log_debug("no RDMA connection to %s: %s", address_text(&attempt->remote.any).text,
			  strerror(-err));
	else
		remember_server(&attempt->remote, SERVER_RDMA);
	return err;
}

static int connect_by_tcp(int fd, const struct sockaddr *to, socklen_t size)
{
	return sys_result(NEXT_LIKE(connect, connect)(fd, to, size));
}

/* @result is that of a connect by TCP. One that is in progress gets a moment to fail. */
static bool has_failed(int fd, int result)
{
	struct timespec limit = clock_timespec(TCP_REFUSAL_MS * NS_PER_MS);
	struct pollfd answer = { fd, POLLOUT };

	if (result != -EINPROGRESS)
		return result == -ECONNREFUSED;
	sys(ppoll, &answer, 1L, &limit, NULL, 0L);
	return answer.revents & POLLERR;
}

/*
 * RDMA and TCP are tried in turn. If they raced, a server that has both would see two connections.
 * Returns what connect() is to return.
 */
static int connect_either_way(struct attempt *attempt, const struct sockaddr *to, socklen_t size)
{
	enum server_kind kind = recall_server(&attempt->remote);
	int err, result;

	if (kind == SERVER_TCP)
		return connect_by_tcp(attempt->fd, to, size);
	err = connect_by_rdma(attempt, kind == SERVER_RDMA ? LONG_ANSWER_MS : SHORT_ANSWER_MS);
	if (!err)
		return attempt->result;
	result = connect_by_tcp(attempt->fd, to, size);
	if (!has_failed(attempt->fd, result)) {
		remember_server(&attempt->remote, SERVER_TCP);
		return result;
	}
	/* The server may have nothing but rsockets, and be slow. */
	if (err == -ETIMEDOUT && kind == SERVER_UNKNOWN &&
	    !connect_by_rdma(attempt, LONG_ANSWER_MS))
		return attempt->result;
	remember_server(&attempt->remote, SERVER_ABSENT);
	return result;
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
	if (!errors_read_failure(fd, &ours) || !ours.has_failed_to_connect)
		return err;
	errors_take(fd);
	return -ours.error;
}

REPLACE(int, connect, int fd, const struct sockaddr *to, socklen_t size)
{
	struct attempt attempt = { .fd = fd };
	int result, saved_errno = errno;
	struct label label;

	if (label_read(fd, &label))
		result = connect_again(fd, &label);
	else if (!takeover_is_possible(fd) || choose_addresses(&attempt, to, size))
		result = connect_by_tcp(fd, to, size);
	else
		result = connect_either_way(&attempt, to, size);
	errno = saved_errno;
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
	if (is_connecting || errors_read_failure(fd, &ours))
		return (int)sys_return(-ENOTCONN);
	return give_address(&label.remote, address, size);
}
