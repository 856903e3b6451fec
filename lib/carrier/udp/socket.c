#include "carrier/udp/socket.h"

#include <linux/errqueue.h>
#include <linux/filter.h>
#include <netinet/udp.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "wire/packet.h"

enum { BUFFER_BYTES = 8 << 20 /* or as much as the system allows */ };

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

/* A packet that has to be fragmented cannot share its datagram. @index is that of our address. */
static uint16_t largest_segment(int index)
{
	if (!adapter_is_infiniband() || index < 0)
		return UINT16_MAX;
	return (128U << host_address_at(index)->mtu) + PACKET_MAX_HEADERS + ICRC_SIZE;
}

/*
 * An unconnected socket that may not fragment counts IPv4 ids from 0 in each send, as the ICRC
 * assumes. An InfiniBand port's MTU may exceed the interface's, so its socket does fragment. Its
 * peers are all urcm, which accepts an ICRC for any id.
 */
int udp_open_sender(struct udp_sender *sender, const struct path *at)
{
	const struct ip_names *names = names_for(at);
	int index = host_find(&at->local, at->scope), hop_limit = 0;
	int fd = descriptor_adopt(open_bound(at, 0, false));
	union address address = { 0 };

	if (fd < 0)
		return fd;
	set_option(fd, names->level, names->mtu_discovery,
		   adapter_is_infiniband() ? IP_PMTUDISC_DONT : IP_PMTUDISC_DO);
	set_option(fd, names->level, names->errors, 1);
	set_option(fd, SOL_SOCKET, SO_SNDBUF, BUFFER_BYTES);
	/* IPv4 sends to a group through the source address's interface. IPv6 has to be told to. */
	if (!gid_is_ipv4(&at->local) && index >= 0)
		set_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_IF,
			   (int)host_address_at(index)->ifindex);
	sys(getsockname, fd, &address, &(socklen_t){ sizeof(address) });
	sys(getsockopt, fd, names->level, gid_is_ipv4(&at->local) ? IP_TTL : IPV6_UNICAST_HOPS,
	    &hop_limit, &(socklen_t){ sizeof(hop_limit) });
	*sender = (struct udp_sender){ fd, address_port(&address.any), hop_limit,
				       has_gso(fd) ? largest_segment(index) : 0 };
	return 0;
}

int udp_open_port(const struct path *at, uint16_t number, bool is_another)
{
	const struct ip_names *names = names_for(at);
	int fd = open_bound(at, number, is_another);

	if (fd < 0)
		return fd;
	set_option(fd, names->level, names->want_class, 1);
	set_option(fd, names->level, names->want_hops, 1);
	set_option(fd, SOL_SOCKET, SO_RCVBUF, BUFFER_BYTES);
	/* Other RoCE senders leave the UDP checksum at 0, even on IPv6. */
	set_option(fd, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);
	set_option(fd, IPPROTO_UDP, UDP_GRO, 1);
	if (!gid_is_multicast(&at->local))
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

/* Control messages */

static const void *find_control(struct msghdr *message, int level, int type)
{
	for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
	     control = CMSG_NXTHDR(message, control))
		if (control->cmsg_level == level && control->cmsg_type == type)
			return CMSG_DATA(control);
	return NULL;
}

/* IPv4's type of service comes as a byte, and the others as ints. */
int udp_control_value(struct msghdr *message, int level, int type)
{
	const void *data = find_control(message, level, type);
	int value = 0;

	if (data && level == IPPROTO_IP && type == IP_TOS)
		return *(const uint8_t *)data;
	if (data)
		memcpy(&value, data, sizeof(value));
	return value;
}

struct path udp_path_of(struct msghdr *message, const struct path *at)
{
	const struct ip_names *names = names_for(at);
	unsigned scope = address_scope(message->msg_name);

	return (struct path){ .local = at->local,
			      .remote = address_gid(message->msg_name),
			      .scope = scope ? scope : at->scope,
			      .peer = PEER_OTHER_HOST,
			      .traffic_class =
				      udp_control_value(message, names->level, names->class),
			      .hop_limit = udp_control_value(message, names->level, names->hops) };
}

bool udp_take_refusal(const struct udp_sender *sender, const struct path *at, struct path *to)
{
	alignas(struct cmsghdr) char control[UDP_RECEIVE_CONTROL_SIZE];
	union address address = { 0 };
	struct msghdr message = { &address, sizeof(address), .msg_control = control,
				  .msg_controllen = sizeof(control) };
	const struct sock_extended_err *error;

	if (sys_own(recvmsg, sender->fd, &message, MSG_ERRQUEUE) < 0) {
		/* Discard any datagram that was sent to this socket, or it would stay readable. */
		sys_own(recvfrom, sender->fd, NULL, 0L, 0, NULL, NULL);
		return false;
	}
	error = find_control(&message, names_for(at)->level, names_for(at)->errors);
	*to = udp_path_of(&message, at);
	return error && error->ee_errno == ECONNREFUSED;
}
