#include "carrier/udp/socket.h"

#include <linux/errqueue.h>
#include <linux/filter.h>
#include <netinet/udp.h>

#include "base/descriptor.h"
#include "base/log.h"

enum { BUFFER_BYTES = 8 << 20 /* or as much as the system allows */, INDEX_PROBE_SIZE = 1 };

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

static int open_bound(const struct path *at, uint16_t port, bool reuses_port)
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
	if (reuses_port)
		set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
	err = sys(bind, fd, &address, sizeof(address));
	if (err)
		sys(close, fd);
	return err ? err : fd;
}

/*
 * Kernels without GSO, such as gVisor's, ignore UDP_SEGMENT in a control message and send one large
 * datagram. They may accept the socket option too, so see whether that keeps its value.
 */
static bool has_gso(int fd)
{
	enum { SOME_SIZE = 1024 };
	int size = 0;

	set_option(fd, IPPROTO_UDP, UDP_SEGMENT, SOME_SIZE);
	sys(getsockopt, fd, IPPROTO_UDP, UDP_SEGMENT, &size, &(socklen_t){ sizeof(size) });
	set_option(fd, IPPROTO_UDP, UDP_SEGMENT, 0);
	return size == SOME_SIZE;
}

/* Unconnected and unfragmented, it numbers each send's packets from 0, as our ICRC assumes. */
int udp_open_sender(struct udp_sender *sender, struct host *host, const struct path *at)
{
	const struct ip_names *names = names_for(at);
	int index = host_find(host, &at->local, at->scope), hop_limit = 0;
	int fd = descriptor_adopt(open_bound(at, 0, false));
	union address address = { 0 };

	if (fd < 0)
		return fd;
	set_option(fd, names->level, names->mtu_discovery, IP_PMTUDISC_DO);
	set_option(fd, names->level, names->errors, 1);
	set_option(fd, SOL_SOCKET, SO_SNDBUF, BUFFER_BYTES);
	/* IPv4 sends to a group through the source address's interface. IPv6 has to be told to. */
	if (!gid_is_ipv4(&at->local) && index >= 0)
		set_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_IF,
			   (int)host_address_at(host, index)->ifindex);
	sys(getsockname, fd, &address, &(socklen_t){ sizeof(address) });
	sys(getsockopt, fd, names->level, gid_is_ipv4(&at->local) ? IP_TTL : IPV6_UNICAST_HOPS,
	    &hop_limit, &(socklen_t){ sizeof(hop_limit) });
	*sender = (struct udp_sender){ fd, address_port(&address.any), hop_limit, has_gso(fd) };
	return 0;
}

static int open_port(const struct path *at, uint16_t number, bool reuses_port)
{
	const struct ip_names *names = names_for(at);
	int fd = open_bound(at, number, reuses_port);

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

int udp_open_port(const struct path *at)
{
	return open_port(at, ROCE_PORT, false);
}

int udp_open_shared_port(const struct path *at, uint16_t number, bool is_another)
{
	int fd = open_port(at, number, is_another);

	if (fd >= 0)
		set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
	return fd;
}

/* The filter sees a datagram's payload, and returns the index of the socket that gets it. */
void udp_steer(int fd, unsigned index)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_LEN, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, INDEX_PROBE_SIZE, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, index),
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),
		BPF_STMT(BPF_RET | BPF_A, 0),
	};
	struct sock_fprog filter = { ARRAY_SIZE(code), code };
	int err = sys_own(setsockopt, fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &filter,
			  sizeof(filter));

	if (err)
		log_warn("a stopped process may get our packets, because steering the UDP port "
			 "failed: %s",
			 error_text(err));
}

void udp_send_index_probes(const struct udp_sender *sender, const struct path *at, unsigned count)
{
	union address port = address_from_ip(&at->local, at->scope, sender->to_port);

	for (unsigned index = 0; index < count; index++)
		sys_own(sendto, sender->fd, &(uint8_t){ index }, (long)INDEX_PROBE_SIZE, 0, &port,
			sizeof(port));
}

int udp_set_membership(int fd, const union ibv_gid *group, unsigned ifindex, bool is_member)
{
	union address address = address_from_ip(group, 0, 0);
	struct group_req request = { .gr_interface = ifindex };

	memcpy(&request.gr_group, &address, sizeof(address));
	return sys_own(setsockopt, fd, gid_is_ipv4(group) ? IPPROTO_IP : IPPROTO_IPV6,
		       is_member ? MCAST_JOIN_GROUP : MCAST_LEAVE_GROUP, &request, sizeof(request));
}

/* Receiving */

static void prepare(struct udp_receiver *receiver, unsigned i)
{
	struct udp_datagram *datagram = &receiver->datagrams[i];

	datagram->piece = (struct iovec){ datagram->bytes, sizeof(datagram->bytes) };
	receiver->messages[i].msg_hdr =
		(struct msghdr){ .msg_name = &datagram->address,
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
			      .peer = PEER_OTHER_HOST,
			      .traffic_class = control_value(message, names->level, names->class),
			      .hop_limit = control_value(message, names->level, names->hops) };
}

/* Only the messages that were last filled have to be prepared again. */
static unsigned receive_batch(struct udp_receiver *receiver, int fd, unsigned most, int flags)
{
	int count;

	if (!receiver->messages->msg_hdr.msg_iov)
		receiver->unprepared = UDP_BATCH;
	for (unsigned i = 0; i < receiver->unprepared; i++)
		prepare(receiver, i);
	count = sys_own(recvmmsg, fd, receiver->messages, most, flags | MSG_DONTWAIT, NULL);
	receiver->unprepared = MAX(count, 0);
	return receiver->unprepared;
}

static void split(struct udp_receiver *receiver, struct mmsghdr *message, const struct path *at)
{
	struct msghdr *header = &message->msg_hdr;
	struct path from = path_of(header, at);
	struct udp_ends ends = { from.remote, from.local, address_port(header->msg_name) };
	size_t left = message->msg_len, each = control_value(header, IPPROTO_UDP, UDP_GRO);
	const uint8_t *bytes = header->msg_iov->iov_base;

	do {
		size_t size = each ? MIN(each, left) : left;

		if (size == INDEX_PROBE_SIZE && gid_equal(&from.remote, &from.local))
			receiver->probed_index = *bytes + 1;
		else if (size < ICRC_SIZE || size > ICRC_MAX_PACKET + ICRC_SIZE)
			drop_packet(receiver->drops, DROP_MALFORMED, &from);
		else if (!icrc_is_right(&ends, bytes, size - ICRC_SIZE))
			drop_packet(receiver->drops, DROP_BAD_ICRC, &from);
		else
			receiver->ops->receive(receiver, bytes, size - ICRC_SIZE, &from);
		ends.identification++;
		bytes += size;
		left -= size;
	} while (left);
}

bool udp_receive(struct udp_receiver *receiver, int fd, const struct path *at, bool takes_one)
{
	unsigned count = receive_batch(receiver, fd, takes_one ? 1 : UDP_BATCH, 0);

	for (unsigned i = 0; i < count; i++)
		split(receiver, &receiver->messages[i], at);
	receiver->ops->end_batch(receiver);
	return count;
}

void udp_read_errors(struct udp_receiver *receiver, const struct udp_sender *sender,
		     const struct path *at)
{
	const struct ip_names *names = names_for(at);
	unsigned count = receive_batch(receiver, sender->fd, UDP_BATCH, MSG_ERRQUEUE);

	for (unsigned i = 0; i < count; i++) {
		struct msghdr *message = &receiver->messages[i].msg_hdr;
		const struct sock_extended_err *error =
			find_control(message, names->level, names->errors);

		if (error && error->ee_errno == ECONNREFUSED)
			receiver->ops->refused(receiver, (struct path[]){ path_of(message, at) });
	}
	/* Nothing is meant to arrive here, but whatever does has to be taken away. */
	if (!count)
		receive_batch(receiver, sender->fd, UDP_BATCH, 0);
}
