#include "host/monitor.h"

#include <fcntl.h>
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <pthread.h>

#include "base/sys.h"
#include "host/addresses.h"
#include "runtime/loop.h"

static struct watch *watch;
static int netlink;

/* What the messages say does not matter: reading the whole table again also covers those lost. */
static void changed(void *owner)
{
	while (sys(recvfrom, netlink, NULL, 0L, MSG_TRUNC, NULL, NULL) >= 0)
		continue;
	host_refresh();
}

static void stop_in_child(struct task *hook)
{
	watch_close(watch);
	watch = NULL;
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
	static struct task fork_hook = { .run = stop_in_child };

	if (watch)
		return 0;
	netlink = subscribe();
	if (netlink < 0)
		return netlink == -EMFILE || netlink == -ENFILE || netlink == -ENOMEM ? netlink : 0;
	watch = watch_open(netlink, changed, NULL);
	if (!watch)
		return -ENOMEM;
	engine_on_fork(&fork_hook);
	host_refresh();
	return 0;
}
