#include "fabric/monitor.h"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "base/sys.h"
#include "fabric/host.h"
#include "fabric/loop.h"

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

void monitor_start(void)
{
	static struct task fork_hook = { .run = stop_in_child };
	static const struct sockaddr_nl groups = { .nl_family = AF_NETLINK,
						   .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR |
								RTMGRP_IPV6_IFADDR };

	if (watch)
		return;
	netlink = sys(socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
	if (sys(bind, netlink, &groups, sizeof(groups))) {
		sys(close, netlink);
		return;
	}
	watch = watch_open(netlink, changed, NULL);
	engine_on_fork(&fork_hook);
	host_refresh();
}
