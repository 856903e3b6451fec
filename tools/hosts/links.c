#include "links.h"

#include <arpa/inet.h>
#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "confine.h"

/* The kernel reports a veth's carrier at once only if its two ends have different indexes. */
enum { LOOPBACK_INDEX = 1, FIRST_INDEX = 101, FIRST_PORT_INDEX = 1000 };

enum { CREATE = NLM_F_CREATE | NLM_F_EXCL, USUAL_GSO_SEGMENTS = 65535 };

/* The network and the host follow. */
static const uint8_t mac_prefix[] = { 0x02, 0x00, 10, 77 };

static struct mnl_socket *outside;
static bool has_ipv6;

/* The request that is being written, and then its reply. */
static alignas(struct nlmsghdr) char buffer[8192];
static struct nlmsghdr *message;

/* That of a bridge, and of each host's interface on it. */
static int index_of(unsigned network)
{
	return FIRST_INDEX + network;
}

int link_port_index(struct link link)
{
	return FIRST_PORT_INDEX * (link.network + 1) + link.host;
}

unsigned link_owner(const uint8_t mac[ETH_ALEN])
{
	return memcmp(mac, mac_prefix, sizeof(mac_prefix)) == 0 ? mac[ETH_ALEN - 1] : 0;
}

/* Requests */

static struct mnl_socket *open_socket(void)
{
	struct mnl_socket *netlink = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);

	if (!netlink)
		confine_fail("open a netlink socket");
	return netlink;
}

static void *begin(uint16_t type, uint16_t flags, size_t header_size)
{
	memset(buffer, 0, NLMSG_HDRLEN + 512);
	message = mnl_nlmsg_put_header(buffer);
	message->nlmsg_type = type;
	message->nlmsg_flags = NLM_F_REQUEST | flags | (type == RTM_GETLINK ? 0 : NLM_F_ACK);
	return mnl_nlmsg_put_extra_header(message, header_size);
}

static struct ifinfomsg *begin_link(uint16_t type, uint16_t flags, int index)
{
	struct ifinfomsg *header = begin(type, flags, sizeof(*header));

	header->ifi_index = index;
	return header;
}

static void set_up(struct ifinfomsg *header)
{
	header->ifi_flags = header->ifi_change = IFF_UP;
}

static void put_name(const char *kind, unsigned number)
{
	char name[2 * IFNAMSIZ]; /* the kernel refuses one that is too long */

	snprintf(name, sizeof(name), "%s%u", kind, number);
	mnl_attr_put_strz(message, IFLA_IFNAME, name);
	mnl_attr_put_u32(message, IFLA_MTU, LINK_MTU);
}

static void put_mac(uint16_t type, struct link link)
{
	uint8_t mac[ETH_ALEN] = { [4] = link.network, link.host };

	memcpy(mac, mac_prefix, sizeof(mac_prefix));
	mnl_attr_put(message, type, sizeof(mac), mac);
}

static void put_address(uint16_t type, int family, struct link link)
{
	char text[INET6_ADDRSTRLEN];
	struct in6_addr address;

	snprintf(text, sizeof(text), family == AF_INET ? HOST_IPV4 : HOST_IPV6, link.network,
		 link.host);
	inet_pton(family, text, &address);
	mnl_attr_put(message, type, family == AF_INET ? sizeof(struct in_addr) : sizeof(address),
		     &address);
}

/* Send the request, and read its reply. On failure, set errno and return false. */
static bool exchange(struct mnl_socket *netlink)
{
	ssize_t size = mnl_socket_sendto(netlink, message, message->nlmsg_len);

	if (size > 0)
		size = mnl_socket_recvfrom(netlink, buffer, sizeof(buffer));
	return size > 0 && mnl_cb_run(buffer, size, 0, 0, NULL, NULL) != MNL_CB_ERROR;
}

static void require(struct mnl_socket *netlink, const char *what)
{
	if (!exchange(netlink))
		confine_fail("%s%s", what,
			     errno == EOPNOTSUPP ? "; load the modules bridge and veth" : "");
}

/* A program may have deleted its host's interface, and with it the port. */
static void require_unless_gone(struct mnl_socket *netlink, const char *what)
{
	if (!exchange(netlink) && errno != ENODEV)
		confine_fail("%s", what);
}

/* Making them */

void links_make_bridges(struct cluster cluster)
{
	static const char ipv6_switch[] = "/proc/sys/net/ipv6/conf/default/disable_ipv6";

	outside = open_socket();
	has_ipv6 = access(ipv6_switch, F_OK) == 0;
	/* The bridges and their ports must send nothing of their own. */
	if (has_ipv6)
		write_file(ipv6_switch, "1");
	for (unsigned network = 0; network < cluster.network_count; network++) {
		struct nlattr *info, *data;

		set_up(begin_link(RTM_NEWLINK, CREATE, index_of(network)));
		put_name("bridge", network);
		info = mnl_attr_nest_start(message, IFLA_LINKINFO);
		mnl_attr_put_strz(message, IFLA_INFO_KIND, "bridge");
		data = mnl_attr_nest_start(message, IFLA_INFO_DATA);
		mnl_attr_put_u8(message, IFLA_BR_MCAST_SNOOPING, false);
		mnl_attr_nest_end(message, data);
		mnl_attr_nest_end(message, info);
		require(outside, "make a bridge");
	}
}

struct mnl_socket *links_prepare_host(void)
{
	struct mnl_socket *inside = open_socket();

	/* Duplicate address detection would hold the addresses back for a second or two. */
	if (has_ipv6) {
		write_file("/proc/sys/net/ipv6/conf/all/disable_ipv6", "0");
		write_file("/proc/sys/net/ipv6/conf/default/accept_dad", "0");
		write_file("/proc/sys/net/ipv6/conf/default/router_solicitations", "0");
	}
	set_up(begin_link(RTM_SETLINK, 0, LOOPBACK_INDEX));
	require(inside, "bring lo up");
	return inside;
}

void link_create(struct link link, int host_namespace)
{
	struct nlattr *info, *data, *peer;
	struct ifinfomsg *peer_header;

	set_up(begin_link(RTM_NEWLINK, CREATE, link_port_index(link)));
	put_name("port", link_port_index(link));
	mnl_attr_put_u32(message, IFLA_MASTER, index_of(link.network));
	info = mnl_attr_nest_start(message, IFLA_LINKINFO);
	mnl_attr_put_strz(message, IFLA_INFO_KIND, "veth");
	data = mnl_attr_nest_start(message, IFLA_INFO_DATA);
	peer = mnl_attr_nest_start(message, VETH_INFO_PEER);
	peer_header = mnl_nlmsg_put_extra_header(message, sizeof(*peer_header));
	peer_header->ifi_index = index_of(link.network);
	put_name("eth", link.network);
	put_mac(IFLA_ADDRESS, link);
	mnl_attr_put_u32(message, IFLA_NET_NS_FD, host_namespace);
	mnl_attr_nest_end(message, peer);
	mnl_attr_nest_end(message, data);
	mnl_attr_nest_end(message, info);
	require(outside, "make a veth pair");
}

void link_delete(struct link link)
{
	begin_link(RTM_DELLINK, 0, link_port_index(link));
	require_unless_gone(outside, "delete a port");
}

/* Starting them */

static void add_address(struct link link, struct mnl_socket *inside, int family)
{
	struct ifaddrmsg *header = begin(RTM_NEWADDR, CREATE, sizeof(*header));

	*header = (struct ifaddrmsg){ family, family == AF_INET ? 24 : 64, IFA_F_NODAD,
				      .ifa_index = index_of(link.network) };
	put_address(IFA_LOCAL, family, link);
	if (family == AF_INET)
		put_address(IFA_BROADCAST, family, (struct link){ 255, link.network });
	require(inside, "add an address");
}

/* All of a machine's namespaces share a limit of 1,024 neighbours. Permanent ones are exempt. */
static void add_neighbour(struct link peer, struct mnl_socket *inside, int family)
{
	struct ndmsg *header = begin(RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE, sizeof(*header));

	*header = (struct ndmsg){ family, .ndm_ifindex = index_of(peer.network),
				  .ndm_state = NUD_PERMANENT };
	put_address(NDA_DST, family, peer);
	put_mac(NDA_LLADDR, peer);
	require(inside, "add a neighbour");
}

static void add_addresses(struct link link, struct mnl_socket *inside, unsigned host_count,
			  int family)
{
	add_address(link, inside, family);
	for (unsigned peer = 1; peer <= host_count; peer++)
		if (peer != link.host)
			add_neighbour((struct link){ peer, link.network }, inside, family);
}

/* There is no default route for multicast to follow. */
static void add_multicast_route(struct mnl_socket *inside)
{
	struct rtmsg *header = begin(RTM_NEWROUTE, CREATE, sizeof(*header));

	*header = (struct rtmsg){ AF_INET,
				  .rtm_dst_len = 4,
				  .rtm_table = RT_TABLE_MAIN,
				  .rtm_protocol = RTPROT_BOOT,
				  .rtm_scope = RT_SCOPE_LINK,
				  .rtm_type = RTN_UNICAST };
	mnl_attr_put_u32(message, RTA_DST, htonl(INADDR_UNSPEC_GROUP));
	mnl_attr_put_u32(message, RTA_OIF, index_of(0));
	require(inside, "add a route for multicast");
}

static int read_state(const struct nlattr *attribute, void *state)
{
	if (mnl_attr_get_type(attribute) == IFLA_OPERSTATE)
		*(uint8_t *)state = mnl_attr_get_u8(attribute);
	return MNL_CB_OK;
}

/* A kernel thread acts on the carrier. Until it has, the interface drops what it is given. */
static void await_carrier(struct mnl_socket *netlink, int index)
{
	for (uint8_t state = IF_OPER_UNKNOWN;; g_usleep(100)) {
		begin_link(RTM_GETLINK, 0, index);
		require(netlink, "read the state of an interface");
		mnl_attr_parse(message, sizeof(struct ifinfomsg), read_state, &state);
		if (state == IF_OPER_UP || state == IF_OPER_DORMANT)
			return;
	}
}

void link_start(struct link link, struct mnl_socket *inside, struct cluster cluster)
{
	set_up(begin_link(RTM_SETLINK, 0, index_of(link.network)));
	require(inside, "bring an interface up");
	await_carrier(inside, index_of(link.network));
	await_carrier(outside, link_port_index(link));
	add_addresses(link, inside, cluster.host_count, AF_INET);
	if (has_ipv6)
		add_addresses(link, inside, cluster.host_count, AF_INET6);
	if (link.network == 0)
		add_multicast_route(inside);
}

/* Faults */

/* The bridge disables a dormant port. The link mode keeps it dormant if the carrier returns. */
void link_set_blocked(struct link link, bool is_blocked)
{
	begin_link(RTM_SETLINK, 0, link_port_index(link));
	mnl_attr_put_u8(message, IFLA_LINKMODE,
			is_blocked ? IF_LINK_MODE_DORMANT : IF_LINK_MODE_DEFAULT);
	mnl_attr_put_u8(message, IFLA_OPERSTATE, is_blocked ? IF_OPER_DORMANT : IF_OPER_UP);
	require_unless_gone(outside, "block a port");
}

void link_set_isolated(struct link link, struct mnl_socket *inside, bool is_isolated)
{
	struct nlattr *info, *data;

	begin_link(RTM_SETLINK, 0, index_of(link.network));
	mnl_attr_put_u32(message, IFLA_GSO_MAX_SEGS, is_isolated ? 1 : USUAL_GSO_SEGMENTS);
	require_unless_gone(inside, "limit segmentation offload");

	begin_link(RTM_NEWLINK, 0, link_port_index(link));
	info = mnl_attr_nest_start(message, IFLA_LINKINFO);
	data = mnl_attr_nest_start(message, IFLA_INFO_SLAVE_DATA);
	mnl_attr_put_u8(message, IFLA_BRPORT_ISOLATED, is_isolated);
	mnl_attr_nest_end(message, data);
	mnl_attr_nest_end(message, info);
	require_unless_gone(outside, "isolate a port");
}
