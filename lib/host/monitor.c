#include "host/monitor.h"

#include <fcntl.h>
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <pthread.h>

#include "base/descriptor.h"
#include "runtime/loop.h"

static struct watch *monitor;
static int monitor_fd;

/* What the messages say does not matter: reading the whole table again also covers those lost. */
static void changed(void *owner)
{
	while (sys(recvfrom, monitor_fd, &(char){ 0 }, 1L, MSG_TRUNC, NULL, NULL) >= 0)
		continue;
	host_refresh();
}

/* A watch owns its descriptor, so it gets a copy of libmnl's. */
static int subscribe(void)
{
	struct mnl_socket *socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK);
	int cancel_state, fd;

	if (!socket)
		return -errno;
	if (mnl_socket_bind(socket, RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR,
			    MNL_SOCKET_AUTOPID))
		fd = -errno;
	else
		fd = sys(fcntl, mnl_socket_get_fd(socket), F_DUPFD_CLOEXEC, 0L);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	mnl_socket_close(socket);
	pthread_setcancelstate(cancel_state, NULL);
	return fd;
}

int monitor_start(void)
{
	int fd;

	if (monitor)
		return 0;
	fd = monitor_fd = descriptor_adopt(subscribe());
	if (fd < 0)
		return fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM ? fd : 0;
	monitor = watch_open(control_shard, fd, changed, NULL);
	if (!monitor)
		return -ENOMEM;
	host_refresh();
	return 0;
}

void monitor_stop(void)
{
	watch_close(monitor);
	monitor = NULL;
	host.is_filled = false;
}
