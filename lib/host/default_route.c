#include "host/default_route.h"

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <pthread.h>
#include <stdalign.h>

#include "base/sys.h"

/* The kernel fits each part of a dump in this, unless the reader has offered more. */
enum { DUMP_PART_SIZE = 8192 };

static int read_attribute(const struct nlattr *attribute, void *argument)
{
	unsigned *ifindex = argument;

	if (mnl_attr_get_type(attribute) == RTA_OIF)
		*ifindex = mnl_attr_get_u32(attribute);
	else if (mnl_attr_get_type(attribute) == RTA_MULTIPATH)
		*ifindex =
			((const struct rtnexthop *)mnl_attr_get_payload(attribute))->rtnh_ifindex;
	return MNL_CB_OK;
}

/* Routes to one destination are listed by metric, so the first one is the one in use. */
static int read_route(const struct nlmsghdr *message, void *ifindex)
{
	const struct rtmsg *route = mnl_nlmsg_get_payload(message);

	if (route->rtm_dst_len || route->rtm_table != RT_TABLE_MAIN ||
	    route->rtm_type != RTN_UNICAST)
		return MNL_CB_OK;
	mnl_attr_parse(message, sizeof(*route), read_attribute, ifindex);
	return MNL_CB_STOP;
}

static unsigned search(uint8_t family)
{
	/* Too large for a small stack. The control lock guards it. */
	static alignas(struct nlmsghdr) char buffer[DUMP_PART_SIZE];
	struct mnl_socket *netlink = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct nlmsghdr *request = mnl_nlmsg_put_header(buffer);
	struct rtmsg *route = mnl_nlmsg_put_extra_header(request, sizeof(*route));
	unsigned ifindex = 0;
	ssize_t size;

	if (!netlink)
		return 0;
	request->nlmsg_type = RTM_GETROUTE;
	request->nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP;
	route->rtm_family = family;
	mnl_socket_sendto(netlink, request, request->nlmsg_len);
	do
		size = mnl_socket_recvfrom(netlink, buffer, sizeof(buffer));
	while (size > 0 && mnl_cb_run(buffer, size, 0, 0, read_route, &ifindex) == MNL_CB_OK);
	mnl_socket_close(netlink);
	return ifindex;
}

unsigned default_route_interface(void)
{
	unsigned ifindex;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	ifindex = search(AF_INET);
	if (!ifindex)
		ifindex = search(AF_INET6);
	pthread_setcancelstate(cancel_state, NULL);
	return ifindex;
}
