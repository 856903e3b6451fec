/* What the wire makes fail. This runs in a namespace, with URCM_LINK=udp. */
#include <sys/syscall.h>
#include <unistd.h>

#include "api/process.h"
#include "carrier/drops.h"
#include "lives.h"
#include "wire/address.h"
#include "wire/icrc.h"

static void use_group(void)
{
	static char buffer[64];
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1 },
					 .qp_type = IBV_QPT_UD,
					 .sq_sig_all = true };
	struct rdma_event_channel *channel;
	struct rdma_ud_param to;
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct ibv_ah *ah;

	INSIST((channel = rdma_create_event_channel()));
	INSIST(!rdma_create_id(channel, &id, NULL, RDMA_PS_UDP));
	INSIST(!rdma_bind_addr(id, ip("10.77.0.2", 0)));
	INSIST(!rdma_create_qp(id, NULL, &attr));
	INSIST((mr = rdma_reg_msgs(id, buffer, sizeof(buffer))));
	for (struct rdma_cm_event event = { .status = 1 }; event.status; to = event.param.ud) {
		INSIST(!rdma_join_multicast(id, ip("239.1.1.1", 0), NULL));
		event = next_event(channel);
		if (event.status) {
			ck_assert(event.status == -ENOMEM && ledger_has_failed());
			assert_ok(rdma_leave_multicast(id, ip("239.1.1.1", 0)));
		}
	}
	INSIST((ah = ibv_create_ah(id->pd, &to.ah_attr)));
	assert_ok(rdma_post_recv(id, NULL, buffer, sizeof(buffer), mr));
	/* A datagram that arrives when memory is short is counted as lost. */
	for (int received = 0; !received;) {
		uint64_t lost = drop_counts[DROP_NO_ROOM];

		assert_ok(rdma_post_ud_send(id, NULL, buffer, 1, mr, 0, ah, to.qp_num));
		completion(id->send_cq, IBV_WC_SUCCESS);
		while (!received && drop_counts[DROP_NO_ROOM] == lost)
			received = ibv_poll_cq(id->recv_cq, 1, &(struct ibv_wc){ 0 });
	}
	assert_ok(ibv_destroy_ah(ah) || rdma_dereg_mr(mr));
	rdma_destroy_ep(id);
	rdma_destroy_event_channel(channel);
}

static void (*const lives[])(void) = { connect_to_self, use_group, call_another_process,
				       be_called_by_another_process };

/* In the first two the process reads port 4791, and in the others another reads it for all. */
LOOP_TEST(any_allocation_may_fail_on_the_wire, COUNT(lives))
{
	if (_i >= 2)
		start_other_process();
	fail_each_allocation_of(lives[_i]);
}

/* Whether system calls act as under gVisor, which has no GSO and does not tell a route's MTU. */
static bool acts_as_gvisor;

static bool is_unknown_to_gvisor(int level, int name)
{
	return level == IPPROTO_UDP || (level == IPPROTO_IP && name == IP_MTU) ||
	       (level == IPPROTO_IPV6 && name == IPV6_MTU);
}

/* A control message for UDP is the last, and the kernel does not see one that is cut off. */
static void ignore_udp_controls(struct mmsghdr *messages, unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		struct msghdr *message = &messages[i].msg_hdr;

		for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
		     control = CMSG_NXTHDR(message, control))
			if (control->cmsg_level == IPPROTO_UDP)
				message->msg_controllen =
					(char *)control - (char *)message->msg_control;
	}
}

static bool checks_icrcs;
static atomic_uint right_icrcs, wrong_icrcs;

/* Our receiver accepts any IPv4 identification. Linux does not, and a lone packet's is 0. */
static void check_icrc(int fd, const struct msghdr *message)
{
	const struct iovec *packet = message->msg_iov;
	uint8_t copy[ICRC_MAX_PACKET + ICRC_SIZE];
	union address from = { 0 };

	if (packet->iov_len > sizeof(copy) ||
	    getsockname(fd, &from.any, &(socklen_t){ sizeof(from) }))
		return;
	icrc_append(&(struct icrc_series){ { address_gid(&from.any), address_gid(message->msg_name),
					     address_port(&from.any) } },
		    memcpy(copy, packet->iov_base, packet->iov_len), packet->iov_len - ICRC_SIZE);
	if (memcmp(copy, packet->iov_base, packet->iov_len) == 0)
		right_icrcs++;
	else
		wrong_icrcs++;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
long __real_syscall(long number, ...);
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f);

static _Thread_local int lingering_port = -1;

__attribute__((used)) long __wrap_syscall(long number, long a, long b, long c, long d, long e,
					  long f)
{
	long result;

	if (number == SYS_clock_nanosleep && lingering_port >= 0)
		lingering_port = close(lingering_port) - 1;
	if (acts_as_gvisor && number == SYS_sendmmsg)
		ignore_udp_controls((struct mmsghdr *)b, (unsigned)c);
	if (acts_as_gvisor && (number == SYS_setsockopt || number == SYS_getsockopt) &&
	    is_unknown_to_gvisor((int)b, (int)c)) {
		errno = ENOPROTOOPT;
		return number == SYS_setsockopt ? 0 : -1;
	}
	result = __real_syscall(number, a, b, c, d, e, f);
	for (long i = 0; checks_icrcs && number == SYS_sendmmsg && i < result; i++)
		check_icrc((int)a, &((const struct mmsghdr *)b)[i].msg_hdr);
	return result;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* It closes when the library first sleeps. */
TEST(a_port_that_outlives_its_readers_name_for_a_moment_is_waited_for)
{
	route_to(&client, ip("127.0.0.1", 7471));
	add_qp(&client);
	lingering_port = socket(AF_INET, SOCK_DGRAM, 0);
	assert_ok(bind(lingering_port, ip("127.0.0.1", ROCE_PORT), sizeof(struct sockaddr_in)));
	assert_ok(rdma_connect(client.id, NULL));
	expect(&client, RDMA_CM_EVENT_REJECTED, 8);
}

static void read_whole_buffer(void)
{
	fill(server.buffer, BUFFER_SIZE, 1);
	assert_ok(rdma_post_read(client.id, NULL, client.buffer, BUFFER_SIZE, client.mr,
				 IBV_SEND_SIGNALED, (uintptr_t)server.buffer, server.mr->rkey));
	completion(client.id->send_cq, IBV_WC_SUCCESS);
	ck_assert(memcmp(client.buffer, server.buffer, BUFFER_SIZE) == 0);
}

/* The kernel will not split a datagram that has no checksum, and says so as it does for IPsec. */
TEST(where_the_kernel_will_not_split_a_datagram_packets_go_singly)
{
	int refusing = 0;

	checks_icrcs = true;
	connect_pair();
	for (int fd = 0; fd < 1024; fd++) {
		int protocol = 0;

		getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol,
			   &(socklen_t){ sizeof(protocol) });
		if (protocol == IPPROTO_UDP)
			refusing +=
				!setsockopt(fd, SOL_SOCKET, SO_NO_CHECK, &(int){ 1 }, sizeof(int));
	}
	ck_assert_int_gt(refusing, 0);
	read_whole_buffer();
	ck_assert_uint_gt(right_icrcs, 1);
	ck_assert_uint_eq(wrong_icrcs, 0);
}

LOOP_TEST(large_messages_arrive_where_the_kernel_ignores_gso, 2)
{
	acts_as_gvisor = true;
	connect_pair_on(_i ? "fd77::2" : "10.77.0.2");
	read_whole_buffer();
}

TEST(where_the_kernel_tells_no_route_mtu_the_interfaces_counts)
{
	acts_as_gvisor = true;
	run("ip neigh replace 10.77.0.9 lladdr 02:00:00:00:00:01 dev eth0");
	route_to(&client, ip("10.77.0.9", 7471));
	ck_assert_int_eq(client.id->route.path_rec->mtu, IBV_MTU_1024);
}
