#include <limits.h>
#include <netinet/tcp.h>

#include "rsocket/stream/stream.h"
#include "wire/path_record.h"

enum {
	MAX_BUFFER = 1 << 28,
	MIN_BUFFER = 2048,
	MIN_QUEUE = 16,
	MAX_QUEUE = 1 << 15,
	SEGMENT_WITHOUT_ROUTE = 2048
};

const struct options default_options = { .is_v6_only = -1,
					 .send_buffer = 128 << 10,
					 .receive_buffer = 128 << 10,
					 .send_queue = 384,
					 .receive_queue = 384,
					 .inline_size = 64,
					 .keepalive_idle_s = 7200,
					 .keepalive_count = 9,
					 .keepalive_interval_s = 75 };

enum option_kind {
	FLAG,
	POSITIVE,
	COUNT,
	BUFFER,	  /* doubled, as the kernel does, and ignored once there is a QP */
	QP_SHAPE, /* refused once there is a QP */
};

/* An option that is stored as an int in struct options. Values are clamped to its range. */
struct integer_option {
	int level, name;
	size_t offset;
	enum option_kind kind;
	int min, max;
};

#define OPTION(level, name, member, ...)                                                           \
	{                                                                                          \
		level, name, offsetof(struct options, member), __VA_ARGS__                         \
	}

/* clang-format off */
static const struct integer_option integers[] = {
	OPTION(SOL_SOCKET,   SO_REUSEADDR,   reuses_address,       FLAG),
	OPTION(SOL_SOCKET,   SO_KEEPALIVE,   keeps_alive,          FLAG),
	OPTION(SOL_SOCKET,   SO_OOBINLINE,   has_oob_inline,       FLAG),
	OPTION(SOL_SOCKET,   SO_SNDBUF,      send_buffer,          BUFFER, MIN_BUFFER, MAX_BUFFER),
	OPTION(SOL_SOCKET,   SO_RCVBUF,      receive_buffer,       BUFFER, MIN_BUFFER, MAX_BUFFER),
	OPTION(IPPROTO_IPV6, IPV6_V6ONLY,    is_v6_only,           FLAG),
	OPTION(IPPROTO_TCP,  TCP_NODELAY,    has_no_delay,         FLAG),
	OPTION(IPPROTO_TCP,  TCP_KEEPIDLE,   keepalive_idle_s,     POSITIVE, 1, INT_MAX),
	OPTION(IPPROTO_TCP,  TCP_KEEPINTVL,  keepalive_interval_s, POSITIVE, 1, INT_MAX),
	OPTION(IPPROTO_TCP,  TCP_KEEPCNT,    keepalive_count,      POSITIVE, 1, INT_MAX),
	OPTION(SOL_RDMA,     RSOCKET_SEND_RESERVE, send_reserve,   COUNT, 0, MAX_BUFFER),
	OPTION(SOL_RDMA,     RSOCKET_ANSWER_MS, answer_ms,         COUNT, 0, INT_MAX),
	OPTION(SOL_RDMA,     RDMA_SQSIZE,    send_queue,           QP_SHAPE, MIN_QUEUE, MAX_QUEUE),
	OPTION(SOL_RDMA,     RDMA_RQSIZE,    receive_queue,        QP_SHAPE, MIN_QUEUE, MAX_QUEUE),
	OPTION(SOL_RDMA,     RDMA_INLINE,    inline_size,          QP_SHAPE, 0, UINT16_MAX),
	OPTION(SOL_RDMA,     RDMA_IOMAPSIZE, map_slots,            QP_SHAPE, 0, UINT16_MAX),
};
/* clang-format on */

static const struct integer_option *find_integer(int level, int name)
{
	for (size_t i = 0; i < ARRAY_SIZE(integers); i++)
		if (integers[i].level == level && integers[i].name == name)
			return &integers[i];
	return NULL;
}

static int *member(struct options *options, const struct integer_option *option)
{
	return (int *)((char *)options + option->offset);
}

static int set_integer(struct rsocket *socket, const struct integer_option *option, int64_t value)
{
	if (option->kind >= BUFFER && socket->ops == &connection_ops)
		return option->kind == BUFFER ? 0 : -EINVAL;
	if (option->kind != FLAG && value < (option->kind == POSITIVE))
		return -EINVAL;
	if (option->kind == BUFFER)
		value *= 2;
	*member(&socket->options, option) =
		option->kind == FLAG ? value != 0 : (int)MAX(MIN(value, option->max), option->min);
	socket->options.map_slots = (int)map_slots_within(socket->options.map_slots);
	return option->level == SOL_RDMA ? 0 : keepalive_update(socket);
}

static int take(void *to, size_t size, const void *value, socklen_t length)
{
	if (length < size)
		return -EINVAL;
	memcpy(to, value, size);
	return 0;
}

static int set_timeout(struct timeval *timeout, const void *value, socklen_t length)
{
	struct timeval given;
	int err = take(&given, sizeof(given), value, length);

	if (err || given.tv_sec < 0 || given.tv_usec < 0 || given.tv_usec >= 1000000)
		return err ? err : -EDOM;
	*timeout = (struct timeval){ MIN(given.tv_sec, INT_MAX), given.tv_usec };
	return 0;
}

static int set_linger(struct linger *linger, const void *value, socklen_t length)
{
	int err = take(linger, sizeof(*linger), value, length);

	if (linger->l_linger < 0)
		linger->l_linger = INT_MAX;
	return err;
}

static int set_route(struct rsocket *socket, const void *value, socklen_t length)
{
	if (socket->ops == &connection_ops ||
	    take(&socket->options.route, sizeof(socket->options.route), value, length))
		return -EINVAL;
	socket->options.has_route = true;
	return 0;
}

static int set(struct rsocket *socket, int level, int name, const void *value, socklen_t length)
{
	const struct integer_option *option = find_integer(level, name);
	struct options *options = &socket->options;
	int number;

	if (option)
		return take(&number, sizeof(number), value, length)
			       ? -EINVAL
			       : set_integer(socket, option, number);
	if (level == SOL_SOCKET && name == SO_LINGER)
		return set_linger(&options->linger, value, length);
	if (level == SOL_SOCKET && (name == SO_SNDTIMEO || name == SO_RCVTIMEO))
		return set_timeout(name == SO_SNDTIMEO ? &options->send_timeout
						       : &options->receive_timeout,
				   value, length);
	if (level == SOL_RDMA && name == RDMA_ROUTE)
		return set_route(socket, value, length);
	return level == IPPROTO_TCP && name == TCP_MAXSEG ? 0 : -ENOTSUP;
}

/* A datagram socket's descriptor is a UDP socket, so the kernel gets its options too. */
EXPORT int rsetsockopt(int fd, int level, int optname, const void *optval, socklen_t optlen)
{
	struct rsocket *socket = socket_enter(fd);
	int err;

	if (!socket)
		return -1;
	err = optval ? set(socket, level, optname, optval, optlen) : -EFAULT;
	if (socket->type == SOCK_DGRAM && level != SOL_RDMA)
		err = sys(setsockopt, fd, level, optname, optval, optlen);
	return (int)socket_leave(socket, err);
}

static int give(const void *from, size_t size, void *value, socklen_t *length)
{
	*length = MIN(*length, size);
	memcpy(value, from, *length);
	return 0;
}

static const struct ibv_sa_path_rec *path_of(const struct rsocket *socket)
{
	return socket_has_connected(socket) ? socket->id->route.path_rec : NULL;
}

/* Return the route in use, else the route that the program set, else zero bytes. */
static int get_route(const struct rsocket *socket, void *value, socklen_t *length)
{
	const struct ibv_sa_path_rec *path = path_of(socket);
	struct ibv_path_data route = socket->options.route;

	if (*length < sizeof(route))
		return -EINVAL;
	if (path)
		route = (struct ibv_path_data){ IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY |
							IBV_PATH_FLAG_BIDIRECTIONAL,
						.path = path_record_pack(path) };
	return give(&route, path || socket->options.has_route ? sizeof(route) : 0, value, length);
}

/* Returns the value of a read-only option, or -ENOTSUP for any other option. */
static int read_only_integer(struct rsocket *socket, int level, int name)
{
	int error = socket->error;

	if (level == IPPROTO_TCP && name == TCP_MAXSEG)
		return path_of(socket) ? 128 << path_of(socket)->mtu : SEGMENT_WITHOUT_ROUTE;
	switch (level == SOL_SOCKET ? name : 0) {
	case SO_ERROR:
		socket->error = 0;
		return error;
	case SO_TYPE:
		return socket->type;
	case SO_DOMAIN:
		return socket->family;
	case SO_ACCEPTCONN:
		return socket->ops == &listener_ops;
	default:
		return -ENOTSUP;
	}
}

static int get(struct rsocket *socket, int level, int name, void *value, socklen_t *length)
{
	const struct integer_option *option = find_integer(level, name);
	struct options *options = &socket->options;
	int number =
		option ? MAX(*member(options, option), 0) : read_only_integer(socket, level, name);

	if (number >= 0)
		return give(&number, sizeof(number), value, length);
	if (level == SOL_SOCKET && name == SO_LINGER)
		return give(&options->linger, sizeof(options->linger), value, length);
	if (level == SOL_SOCKET && (name == SO_SNDTIMEO || name == SO_RCVTIMEO))
		return give(name == SO_SNDTIMEO ? &options->send_timeout
						: &options->receive_timeout,
			    sizeof(struct timeval), value, length);
	if (level == SOL_RDMA && name == RDMA_ROUTE)
		return get_route(socket, value, length);
	return socket->type == SOCK_DGRAM ? sys(getsockopt, socket->fd, level, name, value, length)
					  : -ENOTSUP;
}

EXPORT int rgetsockopt(int fd, int level, int optname, void *optval, socklen_t *optlen)
{
	struct rsocket *socket = socket_enter(fd);

	if (!socket)
		return -1;
	return (int)socket_leave(
		socket, optval && optlen ? get(socket, level, optname, optval, optlen) : -EFAULT);
}
