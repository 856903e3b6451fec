#include "host/neighbour.h"

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <pthread.h>
#include <stdalign.h>

#include "base/sys.h"
#include "wire/address.h"

enum { NO_ENTRY = -1, MESSAGE_SIZE = 1024 /* one route or neighbour takes about 200 bytes */ };

struct hop {
	union ibv_gid gid;
	uint32_t ifindex;
	int state; /* NUD_* or NO_ENTRY */
};

static void ask(struct mnl_socket *netlink, struct nlmsghdr *message, mnl_cb_t read,
		struct hop *hop)
{
	ssize_t size = mnl_socket_sendto(netlink, message, message->nlmsg_len);

	if (size > 0)
		size = mnl_socket_recvfrom(netlink, message, MESSAGE_SIZE);
	if (size > 0)
		mnl_cb_run(message, size, 0, 0, read, hop);
}

/* Both kinds of request begin with the address family. */
static void *begin(void *buffer, uint16_t type, size_t header_size, const union ibv_gid *gid)
{
	struct nlmsghdr *message = mnl_nlmsg_put_header(buffer);
	uint8_t *header = mnl_nlmsg_put_extra_header(message, header_size);

	message->nlmsg_type = type;
	message->nlmsg_flags = NLM_F_REQUEST;
	header[0] = gid_is_ipv4(gid) ? AF_INET : AF_INET6;
	return header;
}

static void put_gid(struct nlmsghdr *message, uint16_t type, const union ibv_gid *gid)
{
	size_t offset = gid_is_ipv4(gid) ? GID_IPV4_OFFSET : 0;

	mnl_attr_put(message, type, sizeof(*gid) - offset, &gid->raw[offset]);
}

static int read_route_attribute(const struct nlattr *attribute, void *argument)
{
	struct hop *hop = argument;
	size_t size = mnl_attr_get_payload_len(attribute);

	if (mnl_attr_get_type(attribute) == RTA_OIF)
		hop->ifindex = mnl_attr_get_u32(attribute);
	else if (mnl_attr_get_type(attribute) == RTA_GATEWAY && size <= sizeof(hop->gid))
		memcpy(&hop->gid.raw[sizeof(hop->gid) - size], mnl_attr_get_payload(attribute),
		       size);
	return MNL_CB_OK;
}

static int read_route(const struct nlmsghdr *message, void *hop)
{
	return mnl_attr_parse(message, sizeof(struct rtmsg), read_route_attribute, hop);
}

static int read_neighbour(const struct nlmsghdr *message, void *hop)
{
	((struct hop *)hop)->state =
		((const struct ndmsg *)mnl_nlmsg_get_payload(message))->ndm_state;
	return MNL_CB_OK;
}

static struct hop next_hop(struct mnl_socket *netlink, const struct path *path)
{
	alignas(struct nlmsghdr) char buffer[MESSAGE_SIZE];
	struct nlmsghdr *message = (struct nlmsghdr *)buffer;
	struct hop hop = { .gid = path->remote, .state = NO_ENTRY };
	struct ndmsg *neighbour;

	begin(buffer, RTM_GETROUTE, sizeof(struct rtmsg), &path->remote);
	put_gid(message, RTA_DST, &path->remote);
	put_gid(message, RTA_SRC, &path->local);
	mnl_attr_put_u32(message, RTA_OIF, path->scope);
	ask(netlink, message, read_route, &hop);

	neighbour = begin(buffer, RTM_GETNEIGH, sizeof(*neighbour), &hop.gid);
	neighbour->ndm_ifindex = (int)hop.ifindex;
	put_gid(message, NDA_DST, &hop.gid);
	ask(netlink, message, read_neighbour, &hop);
	return hop;
}

static struct hop find_next_hop(const struct path *path)
{
	struct hop hop = { .gid = path->remote, .state = NO_ENTRY };
	struct mnl_socket *netlink;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	netlink = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (netlink) {
		hop = next_hop(netlink, path);
		mnl_socket_close(netlink);
	}
	pthread_setcancelstate(cancel_state, NULL);
	return hop;
}

static void trigger_resolution(const struct path *path)
{
	union address from = address_from_ip(&path->local, path->scope, 0);
	union address to = address_from_ip(&path->remote, path->scope, IPPORT_DISCARD);
	int fd = sys(socket, to.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (!sys(bind, fd, &from, sizeof(from)))
		sys(sendto, fd, "", 0L, 0, &to, sizeof(to));
	sys(close, fd);
}

bool neighbour_is_known(const struct path *path)
{
	int state = find_next_hop(path).state;

	if (state == NO_ENTRY || state == NUD_NONE || state == NUD_FAILED) {
		trigger_resolution(path);
		state = find_next_hop(path).state;
	}
	/* If even a packet has made no entry, the link is of a kind that needs none. */
	return state != NUD_NONE && state != NUD_INCOMPLETE && state != NUD_FAILED;
}

bool neighbour_is_router(const struct path *path)
{
	struct hop hop = find_next_hop(path);

	return !gid_equal(&hop.gid, &path->remote);
}
