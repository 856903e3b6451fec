#include "udp/socket.h"

#include <linux/errqueue.h>
#include <netinet/udp.h>
#include <stdalign.h>

#include "base/sys.h"
#include "host/addresses.h"
#include "inspect/drops.h"
#include "wire/address.h"

enum { BATCH = 16, BUFFER_BYTES = 8 << 20 /* or as much as the system allows */ };

struct datagram {
	union address address;
	struct iovec piece;
	alignas(struct cmsghdr) char control[128];
	uint8_t bytes[1 << 16]; /* one packet, or many of one size that the kernel has joined */
};

/* The socket options and control messages that differ between IPv4 and IPv6. */
struct ip_names {
	int level, mtu_discovery, errors, want_class, want_hops, class, hops, all_groups;
};

static const struct ip_names *names_for(const struct path *path)
{
	static const struct ip_names v4 = { IPPROTO_IP, IP_MTU_DISCOVER, IP_RECVERR,
					    IP_RECVTOS, IP_RECVTTL,	 IP_TOS,
					    IP_TTL,	IP_MULTICAST_ALL };
	static const struct ip_names v6 = { IPPROTO_IPV6,    IPV6_MTU_DISCOVER, IPV6_RECVERR,
					    IPV6_RECVTCLASS, IPV6_RECVHOPLIMIT, IPV6_TCLASS,
					    IPV6_HOPLIMIT,   IPV6_MULTICAST_ALL };

	return gid_is_ipv4(&path->local) ? &v4 : &v6;
}

static void set_option(int fd, int level, int name, int value)
{
	sys(setsockopt, fd, level, name, &value, sizeof(value));
}

static int open_bound(const struct path *at, uint16_t port)
{
	union address address = address_from_ip(&at->local, at->scope, port);
	int err, fd = sys(socket, address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK,
			  0);

	if (fd < 0)
		return fd;
	if (gid_is_multicast(&at->local)) {
		set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
		set_option(fd, names_for(at)->level, names_for(at)->all_groups, 0);
	}
	err = sys(bind, fd, &address, sizeof(address));
	if (err)
		sys(close, fd);
	return err ? err : fd;
}

/* Unconnected and unfragmented, it numbers each send's packets from 0, as our ICRC assumes. */
int udp_open_sender(struct udp_sender *sender, const struct path *at)
{
	const struct ip_names *names = names_for(at);
	int index = host_find(&at->local, at->scope), fd = open_bound(at, 0);
	union address address = { 0 };

	if (fd < 0)
		return fd;
	set_option(fd, names->level, names->mtu_discovery, IP_PMTUDISC_DO);
	set_option(fd, names->level, names->errors, 1);
	set_option(fd, SOL_SOCKET, SO_SNDBUF, BUFFER_BYTES);
	/* IPv4 sends to a group through the source address's interface. IPv6 has to be told to. */
	if (!gid_is_ipv4(&at->local) && index >= 0)
		set_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_IF,
			   (int)host_address_at(index)->ifindex);
	sys(getsockname, fd, &address, &(socklen_t){ sizeof(address) });
	*sender = (struct udp_sender){ fd, address_port(&address.any) };
	return 0;
}

void udp_set_hop_limit(struct udp_sender *sender, const struct path *to)
{
	bool is_ipv4 = gid_is_ipv4(&to->local);
	int level = names_for(to)->level, value = to->hop_limit ? to->hop_limit : -1;

	set_option(sender->fd, level, is_ipv4 ? IP_TTL : IPV6_UNICAST_HOPS, value);
	set_option(sender->fd, level, is_ipv4 ? IP_MULTICAST_TTL : IPV6_MULTICAST_HOPS, value);
	sender->hop_limit = to->hop_limit;
}

int udp_open_port(const struct path *at)
{
	const struct ip_names *names = names_for(at);
	int fd = open_bound(at, ROCE_PORT);

	if (fd < 0)
		return fd;
	set_option(fd, names->level, names->want_class, 1);
	set_option(fd, names->level, names->want_hops, 1);
	set_option(fd, SOL_SOCKET, SO_RCVBUF, BUFFER_BYTES);
	/* Other RoCE senders leave the UDP checksum at 0, even on IPv6. */
	set_option(fd, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);
	set_option(fd, IPPROTO_UDP, UDP_GRO, 1);
	return fd;
}

int udp_set_membership(int fd, const union ibv_gid *group, unsigned ifindex, bool is_member)
{
	union address address = address_from_ip(group, 0, 0);
	struct group_req request = { .gr_interface = ifindex };

	memcpy(&request.gr_group, &address, sizeof(address));
	return sys(setsockopt, fd, gid_is_ipv4(group) ? IPPROTO_IP : IPPROTO_IPV6,
		   is_member ? MCAST_JOIN_GROUP : MCAST_LEAVE_GROUP, &request, sizeof(request));
}

/* Receiving */

static struct mmsghdr messages[BATCH];
static struct datagram datagrams[BATCH];

static void prepare(unsigned i)
{
	struct datagram *datagram = &datagrams[i];

	datagram->piece = (struct iovec){ datagram->bytes, sizeof(datagram->bytes) };
	messages[i].msg_hdr = (struct msghdr){ .msg_name = &datagram->address,
					       .msg_namelen = sizeof(datagram->address),
					       .msg_iov = &datagram->piece,
					       .msg_iovlen = 1,
					       .msg_control = datagram->control,
					       .msg_controllen = sizeof(datagram->control) };
}

static const void *find_control(struct msghdr *message, int level, int type)
{
	for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
	     control = CMSG_NXTHDR(message, control))
		if (control->cmsg_level == level && control->cmsg_type == type)
			return CMSG_DATA(control);
	return NULL;
}

/* IPv4's type of service comes as a byte, and the others as ints. */
static int control_value(struct msghdr *message, int level, int type)
{
	const void *data = find_control(message, level, type);
	int value = 0;

	if (data && level == IPPROTO_IP && type == IP_TOS)
		return *(const uint8_t *)data;
	if (data)
		memcpy(&value, data, sizeof(value));
	return value;
}

static struct path path_of(struct msghdr *message, const struct path *at)
{
	const struct ip_names *names = names_for(at);
	unsigned scope = address_scope(message->msg_name);

	return (struct path){ .local = at->local,
			      .remote = address_gid(message->msg_name),
			      .scope = scope ? scope : at->scope,
			      .slot = SLOT_OTHER_HOST,
			      .traffic_class = control_value(message, names->level, names->class),
			      .hop_limit = control_value(message, names->level, names->hops) };
}

/* Only the messages that were last filled have to be prepared again. */
static unsigned receive_batch(int fd, unsigned most, int flags)
{
	static int used = BATCH;

	for (int i = 0; i < used; i++)
		prepare(i);
	used = sys(recvmmsg, fd, messages, most, flags | MSG_DONTWAIT, NULL);
	return MAX(used, 0);
}

static void split(struct mmsghdr *message, const struct path *at, udp_handler *receive)
{
	struct msghdr *header = &message->msg_hdr;
	struct path from = path_of(header, at);
	struct udp_ends ends = { from.remote, from.local, address_port(header->msg_name) };
	size_t left = message->msg_len, each = control_value(header, IPPROTO_UDP, UDP_GRO);
	const uint8_t *bytes = header->msg_iov->iov_base;

	do {
		size_t size = each ? MIN(each, left) : left;

		if (size < ICRC_SIZE || size > ICRC_MAX_PACKET + ICRC_SIZE)
			drop_packet(DROP_MALFORMED, &from);
		else if (!icrc_is_right(&ends, bytes, size - ICRC_SIZE))
			drop_packet(DROP_BAD_ICRC, &from);
		else
			receive(bytes, size - ICRC_SIZE, &from);
		ends.identification++;
		bytes += size;
		left -= size;
	} while (left);
}

bool udp_receive(int fd, const struct path *at, bool takes_one, udp_handler *receive)
{
	unsigned count = receive_batch(fd, takes_one ? 1 : BATCH, 0);

	for (unsigned i = 0; i < count; i++)
		split(&messages[i], at, receive);
	return count;
}

void udp_read_errors(const struct udp_sender *sender, const struct path *at,
		     void (*refused)(const struct path *path))
{
	const struct ip_names *names = names_for(at);
	unsigned count = receive_batch(sender->fd, BATCH, MSG_ERRQUEUE);

	for (unsigned i = 0; i < count; i++) {
		struct msghdr *message = &messages[i].msg_hdr;
		const struct sock_extended_err *error =
			find_control(message, names->level, names->errors);

		if (error && error->ee_errno == ECONNREFUSED)
			refused((struct path[]){ path_of(message, at) });
	}
	/* Nothing is meant to arrive here, but whatever does has to be taken away. */
	if (!count)
		receive_batch(sender->fd, BATCH, 0);
}
