#include "fabric/udp.h"

#include <linux/errqueue.h>
#include <netinet/udp.h>
#include <stdalign.h>

#include "base/log.h"
#include "base/sys.h"
#include "fabric/drops.h"
#include "fabric/host.h"
#include "wire/address.h"

enum { BATCH = 32, BUFFER_BYTES = 8 << 20 /* or as much as the system allows */ };

struct datagram {
	union address address;
	struct iovec piece;
	alignas(struct cmsghdr) char control[128];
	uint8_t bytes[ICRC_MAX_PACKET + ICRC_SIZE];
};

struct batch {
	struct mmsghdr messages[BATCH];
	struct datagram datagrams[BATCH];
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

/* Unconnected and unfragmented, it sends the IPv4 identification 0 that our ICRC assumes. */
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

static struct msghdr *prepare(struct batch *batch, unsigned i, size_t size, size_t control_size)
{
	struct datagram *datagram = &batch->datagrams[i];

	datagram->piece = (struct iovec){ datagram->bytes, size };
	batch->messages[i].msg_hdr = (struct msghdr){ .msg_name = &datagram->address,
						      .msg_namelen = sizeof(datagram->address),
						      .msg_iov = &datagram->piece,
						      .msg_iovlen = 1,
						      .msg_control = datagram->control,
						      .msg_controllen = control_size };
	return &batch->messages[i].msg_hdr;
}

/* Sending */

static struct batch outgoing;
static unsigned outgoing_count;
static const struct udp_sender *outgoing_sender;
static struct udp_ends reserved_ends;

/* A failure may be that of an earlier packet, reported late, so each gets a second try. */
static void send_outgoing(struct task *task)
{
	bool has_failed = false;

	for (unsigned done = 0; done < outgoing_count;) {
		int sent = sys(sendmmsg, outgoing_sender->fd, &outgoing.messages[done],
			       outgoing_count - done, 0);

		if (sent < 0 && has_failed)
			log_debug("lost a packet in sending: %s", strerrordesc_np(-sent));
		done += sent < 0 ? has_failed : sent;
		has_failed = sent < 0 && !has_failed;
	}
	outgoing_count = 0;
}

static void add_control(struct msghdr *message, int level, int type, int value)
{
	struct cmsghdr *control =
		(struct cmsghdr *)((char *)message->msg_control + message->msg_controllen);

	*control = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(value)),
				     .cmsg_level = level,
				     .cmsg_type = type };
	memcpy(CMSG_DATA(control), &value, sizeof(value));
	message->msg_controllen += CMSG_SPACE(sizeof(value));
}

uint8_t *udp_reserve(const struct udp_sender *sender, const struct path *to, size_t size)
{
	const struct ip_names *names = names_for(to);
	struct msghdr *message;

	if (outgoing_count == BATCH || sender != outgoing_sender)
		send_outgoing(NULL);
	outgoing_sender = sender;
	reserved_ends = (struct udp_ends){ to->local, to->remote, sender->port };
	outgoing.datagrams[outgoing_count].address =
		address_from_ip(&to->remote, to->scope, ROCE_PORT);
	message = prepare(&outgoing, outgoing_count, size + ICRC_SIZE, 0);
	if (to->traffic_class)
		add_control(message, names->level, names->class, to->traffic_class);
	if (to->hop_limit)
		add_control(message, names->level, names->hops, to->hop_limit);
	return outgoing.datagrams[outgoing_count].bytes;
}

void udp_commit(void)
{
	static struct task flush = { .run = send_outgoing };
	struct datagram *datagram = &outgoing.datagrams[outgoing_count++];

	icrc_append(&reserved_ends, datagram->bytes, datagram->piece.iov_len - ICRC_SIZE);
	engine_defer(&flush);
}

/* Receiving */

static struct batch incoming;

static const void *find_control(struct msghdr *message, int level, int type)
{
	for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
	     control = CMSG_NXTHDR(message, control))
		if (control->cmsg_level == level && control->cmsg_type == type)
			return CMSG_DATA(control);
	return NULL;
}

/* IPv4's type of service comes as a byte, and the others as ints. */
static uint8_t control_value(struct msghdr *message, int level, int type)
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

static unsigned receive_batch(int fd, int flags)
{
	int count;

	for (unsigned i = 0; i < BATCH; i++)
		prepare(&incoming, i, sizeof(incoming.datagrams[i].bytes),
			sizeof(incoming.datagrams[i].control));
	count = sys(recvmmsg, fd, incoming.messages, BATCH, flags | MSG_DONTWAIT, NULL);
	return MAX(count, 0);
}

void udp_receive(int fd, const struct path *at, udp_handler *receive)
{
	unsigned count = receive_batch(fd, 0);

	for (unsigned i = 0; i < count; i++) {
		struct msghdr *message = &incoming.messages[i].msg_hdr;
		size_t size = incoming.messages[i].msg_len;
		const uint8_t *bytes = incoming.datagrams[i].bytes;
		struct path from = path_of(message, at);
		struct udp_ends ends = { from.remote, from.local, address_port(message->msg_name) };

		if (size < ICRC_SIZE || message->msg_flags & MSG_TRUNC)
			drop_packet(DROP_MALFORMED, &from);
		else if (!icrc_is_right(&ends, bytes, size - ICRC_SIZE))
			drop_packet(DROP_BAD_ICRC, &from);
		else
			receive(bytes, size - ICRC_SIZE, &from);
	}
}

void udp_read_errors(const struct udp_sender *sender, const struct path *at,
		     void (*refused)(const struct path *path))
{
	const struct ip_names *names = names_for(at);
	unsigned count = receive_batch(sender->fd, MSG_ERRQUEUE);

	for (unsigned i = 0; i < count; i++) {
		struct msghdr *message = &incoming.messages[i].msg_hdr;
		const struct sock_extended_err *error =
			find_control(message, names->level, names->errors);

		if (error && error->ee_errno == ECONNREFUSED)
			refused((struct path[]){ path_of(message, at) });
	}
	/* Nothing is meant to arrive here, but whatever does has to be taken away. */
	if (!count)
		receive_batch(sender->fd, 0);
}
