#include "rsocket/service.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/thread.h"

enum { MAX_DEVICES = 256, EVENTS_PER_TURN = 64 };

/* The top half of an epoll event's data. The bottom half is a device's index, or a descriptor. */
enum source { SOURCE_CM, SOURCE_DEVICE, SOURCE_SOCKET };

/* Guards the making of the rest. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int epoll_fd = -1;
static struct rdma_event_channel *cm_channel;
static struct ibv_comp_channel *_Atomic cq_channels[MAX_DEVICES];

/* A request that finds its listener closed is refused by the end of its id. */
static bool take_cm_event(void)
{
	struct rdma_cm_event *fetched, event;
	uint8_t data[UINT8_MAX];
	struct rsocket *socket;

	if (rdma_get_cm_event(cm_channel, &fetched))
		return false;
	event = *fetched;
	if (event.param.conn.private_data_len)
		event.param.conn.private_data = memcpy(data, event.param.conn.private_data,
						       event.param.conn.private_data_len);
	socket = event.id->context;
	socket_hold(socket);
	rdma_ack_cm_event(fetched);

	pthread_mutex_lock(&socket->lock);
	if (!socket->has_ended)
		socket->ops->take_event(socket, &event);
	else if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
		rdma_destroy_id(event.id);
	socket_notify(socket);
	socket_leave(socket, 0);
	return true;
}

static bool take_cq_event(struct ibv_comp_channel *channel)
{
	struct rsocket *socket;
	struct ibv_cq *cq;

	if (ibv_get_cq_event(channel, &cq, (void **)&socket))
		return false;
	socket_hold(socket);
	ibv_ack_cq_events(cq, 1);

	pthread_mutex_lock(&socket->lock);
	socket->is_armed = false;
	if (!socket->has_ended)
		socket->ops->progress(socket);
	socket_notify(socket);
	socket_leave(socket, 0);
	return true;
}

/* The descriptor may be another socket's by now, so an alarm can be a false one. */
static void on_readable(int fd)
{
	struct rsocket *socket = socket_enter(fd);

	if (!socket)
		return;
	if (socket->ops->on_readable)
		socket->ops->on_readable(socket);
	socket_leave(socket, 0);
}

static void serve(enum source source, uint32_t number)
{
	if (source == SOURCE_SOCKET) {
		on_readable((int)number);
		return;
	}
	for (int i = 0; i < EVENTS_PER_TURN; i++)
		if (!(source == SOURCE_CM ? take_cm_event() : take_cq_event(cq_channels[number])))
			break;
}

static void *run(void *unused)
{
	struct epoll_event events[EVENTS_PER_TURN];
	int count;

	while ((count = sys(epoll_pwait, epoll_fd, events, EVENTS_PER_TURN, -1, NULL, 0L)) >= 0 ||
	       count == -EINTR)
		for (int i = 0; i < count; i++)
			serve(events[i].data.u64 >> 32, events[i].data.u64);
	return NULL;
}

static int watch(int operation, int fd, uint32_t flags, enum source source, uint32_t number)
{
	struct epoll_event event = { EPOLLIN | flags, { .u64 = (uint64_t)source << 32 | number } };

	return sys(epoll_ctl, epoll_fd, operation, fd, &event);
}

static int watch_channel(int fd, enum source source, uint32_t number)
{
	int err = sys(fcntl, fd, F_SETFL, (long)O_NONBLOCK);

	return err ? err : watch(EPOLL_CTL_ADD, fd, 0, source, number);
}

static void stop(void)
{
	if (cm_channel)
		rdma_destroy_event_channel(cm_channel);
	sys(close, epoll_fd);
	cm_channel = NULL;
	epoll_fd = -1;
}

/* The completion channels still have the parent's CQs on them, and are left as they are. */
static void forget_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
	stop();
	for (size_t i = 0; i < MAX_DEVICES; i++)
		cq_channels[i] = NULL;
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

static int start_locked(void)
{
	int err;

	epoll_fd = sys(epoll_create1, EPOLL_CLOEXEC);
	if (epoll_fd < 0)
		return epoll_fd;
	cm_channel = rdma_create_event_channel();
	err = cm_channel ? watch_channel(cm_channel->fd, SOURCE_CM, 0) : last_error();
	if (!err)
		err = thread_start(run, NULL);
	if (err)
		stop();
	return err;
}

static int start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int err;

	pthread_once(&once, watch_forks);
	pthread_mutex_lock(&lock);
	err = cm_channel ? 0 : start_locked();
	pthread_mutex_unlock(&lock);
	return err;
}

int service_create_id(struct rsocket *socket, enum rdma_port_space space, struct rdma_cm_id **id)
{
	int err = start();

	return err || !rdma_create_id(cm_channel, id, socket, space) ? err : last_error();
}

static int find_channel(struct ibv_context *verbs, struct ibv_comp_channel **channel)
{
	uint32_t i = 0;
	int err;

	for (; i < MAX_DEVICES && (*channel = cq_channels[i]); i++)
		if ((*channel)->context == verbs)
			return 0;
	if (i == MAX_DEVICES)
		return -ENOMEM;
	*channel = ibv_create_comp_channel(verbs);
	if (!*channel)
		return last_error();
	err = watch_channel((*channel)->fd, SOURCE_DEVICE, i);
	if (err)
		ibv_destroy_comp_channel(*channel);
	else
		cq_channels[i] = *channel;
	return err;
}

struct ibv_cq *service_create_cq(struct rsocket *socket, struct ibv_context *verbs, uint32_t size)
{
	struct ibv_comp_channel *channel;
	int err;

	pthread_mutex_lock(&lock);
	err = find_channel(verbs, &channel);
	pthread_mutex_unlock(&lock);
	return sys_return(err) ? NULL : ibv_create_cq(verbs, (int)size, socket, channel, 0);
}

int service_watch_readable(const struct rsocket *socket, int fd)
{
	int err = start();

	if (!err)
		err = watch(EPOLL_CTL_MOD, fd, EPOLLONESHOT, SOURCE_SOCKET, socket->fd);
	return err == -ENOENT ? watch(EPOLL_CTL_ADD, fd, EPOLLONESHOT, SOURCE_SOCKET, socket->fd)
			      : err;
}
