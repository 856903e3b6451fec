#include "rsocket/service.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/descriptor.h"
#include "base/fork.h"
#include "base/thread.h"
#include "rsocket/placeholders.h"

enum { EVENTS_PER_TURN = 64, MAX_DEVICES = 256 };

/* The top half of an epoll event's data. The bottom half is a device's index, or a socket's fd. */
enum source { SOURCE_CM, SOURCE_DEVICE, SOURCE_SOCKET, SOURCE_STOP };

struct service {
	pthread_t thread;
	int epoll_fd, stop_fd;
	struct rdma_event_channel *cm;
	struct ibv_comp_channel *completions[MAX_DEVICES]; /* one for each device in use */
	unsigned socket_count;
	bool is_paused;
};

/* Guards @current and its members. */
static struct mutex lock = MUTEX_INIT(MUTEX_RSOCKET_SERVICE);
static struct service *_Atomic current;

/* If a request finds its listener closed, destroying its id rejects it. */
static bool take_cm_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_event *fetched, event;
	uint8_t data[UINT8_MAX];
	struct rsocket *socket;

	if (rdma_get_cm_event(channel, &fetched))
		return false;
	event = *fetched;
	if (event.param.conn.private_data_len)
		event.param.conn.private_data = memcpy(data, event.param.conn.private_data,
						       event.param.conn.private_data_len);
	socket = event.id->context;
	socket_hold(socket);
	rdma_ack_cm_event(fetched);

	mutex_lock(&socket->lock);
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

	mutex_lock(&socket->lock);
	socket->is_armed = false;
	if (!socket->has_ended)
		socket->ops->progress(socket);
	socket_notify(socket);
	socket_leave(socket, 0);
	return true;
}

/* @fd may be another socket's by now, so on_readable() has to tolerate a needless call. */
static void report_readable(int fd)
{
	struct rsocket *socket = socket_enter(fd);

	if (!socket)
		return;
	if (socket->ops->on_readable)
		socket->ops->on_readable(socket);
	socket_leave(socket, 0);
}

static void serve(const struct service *service, enum source source, uint32_t number)
{
	int left = EVENTS_PER_TURN;

	if (source == SOURCE_SOCKET)
		report_readable((int)number);
	else if (source == SOURCE_CM && descriptor_is_ours(service->cm->fd))
		while (left-- && take_cm_event(service->cm))
			continue;
	else if (source == SOURCE_DEVICE && descriptor_is_ours(service->completions[number]->fd))
		while (left-- && take_cq_event(service->completions[number]))
			continue;
}

static void destroy(struct service *service)
{
	for (int i = 0; i < MAX_DEVICES && service->completions[i]; i++)
		if (descriptor_is_ours(service->completions[i]->fd))
			ibv_destroy_comp_channel(service->completions[i]);
	if (service->cm && descriptor_is_ours(service->cm->fd))
		rdma_destroy_event_channel(service->cm);
	descriptor_close(service->stop_fd);
	descriptor_close(service->epoll_fd);
	free(service);
}

/* If the thread has itself ended the last socket, it cleans up after itself. */
static bool is_time_to_stop(struct service *service)
{
	bool stops;

	mutex_lock(&lock);
	stops = !service->socket_count || service->is_paused;
	if (stops && service == current && !service->is_paused) {
		pthread_detach(pthread_self());
		current = NULL;
		destroy(service);
	}
	mutex_unlock(&lock);
	return stops;
}

static void *run(void *argument)
{
	struct epoll_event events[EVENTS_PER_TURN];
	struct service *service = argument;
	int count;

	do {
		count = sys_own(epoll_pwait, service->epoll_fd, events, EVENTS_PER_TURN, -1, NULL,
				0L);
		for (int i = 0; i < count; i++)
			serve(service, events[i].data.u64 >> 32, events[i].data.u64);
	} while ((count >= 0 || count == -EINTR) && !is_time_to_stop(service));
	return NULL;
}

static int listen_to(const struct service *service, int operation, int fd, enum source source,
		     uint32_t number)
{
	struct epoll_event event = { source == SOURCE_SOCKET ? EPOLLIN | EPOLLONESHOT : EPOLLIN,
				     { .u64 = (uint64_t)source << 32 | number } };

	return sys_own(epoll_ctl, service->epoll_fd, operation, fd, &event);
}

/* The completion channels cannot be destroyed, since they hold the other process's CQs. */
void service_forget(void)
{
	struct service *service = atomic_exchange(&current, NULL);

	if (!service)
		return;
	service->completions[0] = NULL;
	destroy(service);
}

ON_FORK(FORK_RSOCKET_SERVICE)
{
	if (phase != FORK_IN_CHILD)
		return;
	mutex_reset(&lock);
	if (!sockets_go_to_child)
		service_forget();
}

static int adopt_channel(const struct service *service, int fd, enum source source, uint32_t number)
{
	descriptor_mark(fd);
	return sys(fcntl, fd, F_SETFL, (long)O_NONBLOCK)
		       ?: listen_to(service, EPOLL_CTL_ADD, fd, source, number);
}

/* The caller holds placeholders. */
static int open_completion_channel(struct service *service, int index, struct ibv_context *verbs)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(verbs);
	int err =
		channel ? adopt_channel(service, channel->fd, SOURCE_DEVICE, index) : last_error();

	if (!err)
		service->completions[index] = channel;
	else if (channel)
		ibv_destroy_comp_channel(channel);
	return err;
}

/* Returns NULL if there are several devices, since only those in use should be opened. */
static struct ibv_context *open_only_device(void)
{
	int count = 0;
	struct ibv_device **list = ibv_get_device_list(&count);
	struct ibv_context *verbs, **contexts = count == 1 ? rdma_get_devices(NULL) : NULL;

	if (list)
		ibv_free_device_list(list);
	verbs = contexts ? contexts[0] : NULL;
	rdma_free_devices(contexts);
	return verbs;
}

/*
 * If there is only one device, it gets its channel now, inside one of the program's calls. Later
 * the service thread would have to occupy the low numbers while the program runs.
 */
static int open_descriptors(struct service *service)
{
	struct placeholders held;
	struct ibv_context *verbs;
	int err;

	service->epoll_fd = descriptor_adopt(sys(epoll_create1, EPOLL_CLOEXEC));
	service->stop_fd = descriptor_adopt(sys(eventfd2, 0, EFD_CLOEXEC));
	if (service->epoll_fd < 0 || service->stop_fd < 0)
		return MIN(service->epoll_fd, service->stop_fd);
	placeholders_open(&held);
	verbs = open_only_device();
	service->cm = rdma_create_event_channel();
	err = service->cm ? adopt_channel(service, service->cm->fd, SOURCE_CM, 0) : last_error();
	if (!err && verbs)
		err = open_completion_channel(service, 0, verbs);
	placeholders_close(&held);
	return err ?: listen_to(service, EPOLL_CTL_ADD, service->stop_fd, SOURCE_STOP, 0);
}

static int start(void)
{
	struct service *service = calloc(1, sizeof(*service));
	int err;

	if (!service)
		return -ENOMEM;
	err = open_descriptors(service);
	if (!err)
		err = thread_start_joinable(&service->thread, run, service);
	if (err) {
		destroy(service);
		return err;
	}
	current = service;
	return 0;
}

int service_attach(struct rsocket *socket)
{
	int err;

	if (socket->service)
		return 0;
	mutex_lock(&lock);
	err = current ? 0 : start();
	if (!err) {
		socket->service = current;
		current->socket_count++;
	}
	mutex_unlock(&lock);
	return err;
}

void service_detach(struct rsocket *socket)
{
	if (!socket->service)
		return;
	mutex_lock(&lock);
	assert(socket->service == current && current->socket_count > 0);
	socket->service->socket_count--;
	mutex_unlock(&lock);
}

/* If the program has closed our descriptors, the thread cannot be woken and is left asleep. */
void service_stop_if_idle(void)
{
	struct service *idle = NULL;

	mutex_lock(&lock);
	if (current && !current->socket_count && !current->is_paused &&
	    !pthread_equal(current->thread, pthread_self())) {
		idle = current;
		current = NULL;
	}
	mutex_unlock(&lock);
	if (idle && sys_own(write, idle->stop_fd, &(uint64_t){ 1 }, sizeof(uint64_t)) > 0) {
		pthread_join(idle->thread, NULL);
		destroy(idle);
	}
}

int service_pause(void)
{
	struct service *service;
	int err = 0;

	mutex_lock(&lock);
	service = current;
	if (!service || service->is_paused)
		err = service ? -EBUSY : -ENOENT;
	else if (sys_own(write, service->stop_fd, &(uint64_t){ 1 }, sizeof(uint64_t)) < 0)
		err = -EBADF;
	else
		service->is_paused = true;
	mutex_unlock(&lock);
	if (err)
		return err;
	pthread_join(service->thread, NULL);
	sys_own(read, service->stop_fd, &(uint64_t){ 0 }, sizeof(uint64_t));
	return 0;
}

int service_resume(void)
{
	int err = 0;

	mutex_lock(&lock);
	if (current && current->is_paused) {
		err = thread_start_joinable(&current->thread, run, current);
		current->is_paused = err != 0;
	}
	mutex_unlock(&lock);
	return err;
}

bool service_exists(void)
{
	return current != NULL;
}

bool service_is_intact(void)
{
	bool is_intact;

	mutex_lock(&lock);
	is_intact = !current ||
		    (descriptor_is_ours(current->epoll_fd) && descriptor_is_ours(current->cm->fd));
	mutex_unlock(&lock);
	return is_intact;
}

int service_create_id(struct rsocket *socket, enum rdma_port_space space, struct rdma_cm_id **id)
{
	int err = service_attach(socket);

	if (err)
		return err;
	return rdma_create_id(socket->service->cm, id, socket, space) ? last_error() : 0;
}

struct ibv_cq *service_create_cq(struct rsocket *socket, struct ibv_context *verbs, uint32_t size)
{
	struct service *service = socket->service;
	struct ibv_comp_channel **channels = service->completions;
	struct placeholders held;
	int index = 0, err = 0;

	mutex_lock(&lock);
	while (index < MAX_DEVICES && channels[index] && channels[index]->context != verbs)
		index++;
	if (index == MAX_DEVICES) {
		err = -ENOMEM;
	} else if (!channels[index]) {
		placeholders_open(&held);
		err = open_completion_channel(service, index, verbs);
		placeholders_close(&held);
	}
	mutex_unlock(&lock);
	if (sys_return(err))
		return NULL;
	/* Vector 0 would make the software device's shard depend on the calling thread. */
	return ibv_create_cq(verbs, (int)size, socket, channels[index],
			     verbs->num_comp_vectors > 1);
}

int service_await_readable(struct rsocket *socket, int fd)
{
	int err = service_attach(socket);

	if (!err)
		err = listen_to(socket->service, EPOLL_CTL_MOD, fd, SOURCE_SOCKET, socket->fd);
	return err == -ENOENT
		       ? listen_to(socket->service, EPOLL_CTL_ADD, fd, SOURCE_SOCKET, socket->fd)
		       : err;
}
