/* Full sockets, overflowing receivers, ECN, and the order of ACKs and replies. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "script.h"

enum { USUAL_BUFFER_BYTES = 212992 };

/* A command that fails unless this host's UDP has counted the event. */
#define HAS_COUNTED(event) "nstat -asz Udp" event " | awk '$2 > 0 && /^Udp/ {n++} END {exit !n}'"

/* Set an option on each of the UDP sockets that urcm has opened in this process. */
static void set_on_udp_sockets(int option, int value)
{
	int count = 0;

	for (int fd = 0; fd < 1024; fd++) {
		int protocol = 0;

		getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol,
			   &(socklen_t){ sizeof(protocol) });
		if (protocol == IPPROTO_UDP && fd != far_socket)
			count += !setsockopt(fd, SOL_SOCKET, option, &value, sizeof(value));
	}
	ck_assert_int_gt(count, 0);
}

/* Packets that wait for the link are charged to the socket, which soon fills. */
static void slow_down_sending(void)
{
	run("tc qdisc add dev eth0 root tbf rate 20mbit burst 4k limit 4m");
	set_on_udp_sockets(SO_SNDBUF, 8192);
	assert_ok(setsockopt(far_socket, SOL_SOCKET, SO_RCVBUF, &(int){ USUAL_BUFFER_BYTES },
			     sizeof(int)));
}

static struct packet connect_script(void)
{
	make_scripted_host();
	listen_at(ip(NEAR, PORT));
	return connect_script_to(&server, SCRIPT_QPN);
}

/* The script asks once, so a response that was dropped would never come. */
TEST(read_responses_wait_for_room_in_the_socket)
{
	enum { PACKETS = 150 };
	struct packet read = connect_script();

	slow_down_sending();
	fill(server.buffer, BUFFER_SIZE, 1);
	read.opcode = OP_READ_REQUEST;
	read.address = (uintptr_t)server.buffer;
	read.rkey = server.mr->rkey;
	read.dma_length = PACKETS * MTU;
	send_packet(&read, "", -1);
	for (size_t i = 0; i < PACKETS; i++) {
		struct packet response = receive_packet();

		ck_assert_uint_eq(response.psn, (read.psn + i) & PSN_MASK);
		ck_assert_mem_eq(response.payload, &server.buffer[i * MTU], MTU);
	}
	run(HAS_COUNTED("SndbufErrors"));
}

enum { DATAGRAMS = DEPTH };

static struct ibv_ah *open_datagram_end(void)
{
	struct ibv_ah_attr to = { .grh.dgid = address_gid(ip(FAR, 0)),
				  .is_global = 1,
				  .port_num = 1 };
	struct ibv_ah *ah;

	open_end(&client, RDMA_PS_UDP);
	route_to(&client, ip(FAR, PORT));
	add_qp(&client);
	ah = ibv_create_ah(client.id->pd, &to);
	ck_assert_ptr_nonnull(ah);
	return ah;
}

static void send_datagrams_and_exit(int parent, uint16_t unused)
{
	struct ibv_ah *ah = open_datagram_end();

	slow_down_sending();
	for (size_t i = 0; i < DATAGRAMS; i++) {
		client.buffer[i * MTU] = i;
		assert_ok(rdma_post_ud_send(client.id, NULL, &client.buffer[i * MTU], MTU,
					    client.mr, IBV_SEND_SIGNALED, ah, SCRIPT_QPN));
	}
	for (size_t i = 0; i < DATAGRAMS; i++)
		completion(client.id->send_cq, IBV_WC_SUCCESS);
	exit(0);
}

TEST(datagrams_that_have_completed_are_sent_even_if_the_socket_is_full_at_exit)
{
	struct process sender;

	make_scripted_host();
	sender = spawn(send_datagrams_and_exit, 0);
	for (size_t i = 0; i < DATAGRAMS; i++)
		ck_assert_uint_eq(receive_packet().payload[0], i);
	join(sender);
	run(HAS_COUNTED("SndbufErrors"));
}

enum { SENDERS = 16, MESSAGES = 4, MESSAGE = 256 << 10, TOTAL = MESSAGES * MESSAGE };

static void send_when_told(int parent, uint16_t number)
{
	connect_to(&client, ip(NEAR, PORT));
	fill(client.buffer, TOTAL, number);
	tell(parent, 0);
	hear(parent);
	for (size_t i = 0; i < MESSAGES; i++)
		assert_ok(rdma_post_send(client.id, NULL, &client.buffer[i * MESSAGE], MESSAGE,
					 client.mr, IBV_SEND_SIGNALED));
	tell(parent, 0);
	for (size_t i = 0; i < MESSAGES; i++)
		completion(client.id->send_cq, IBV_WC_SUCCESS);
	tell(parent, 0);
	hear(parent);
}

static void receive_from_all(int parent, uint16_t port)
{
	static struct end ends[SENDERS];
	static uint8_t expected[TOTAL];

	tell(parent, listen_at(ip(NEAR, port)));
	set_on_udp_sockets(SO_RCVBUF, USUAL_BUFFER_BYTES);
	for (struct end *end = ends; end < ends + SENDERS; end++) {
		adopt_request(end);
		add_qp(end);
		for (size_t i = 0; i < MESSAGES; i++)
			post_recv(end, i * MESSAGE, MESSAGE);
		assert_ok(rdma_accept(end->id, NULL));
		expect(end, RDMA_CM_EVENT_ESTABLISHED, 0);
		tell(parent, 0);
	}
	hear(parent);
	for (unsigned number = 0; number < SENDERS; number++) {
		for (size_t i = 0; i < MESSAGES; i++)
			completion(ends[number].id->recv_cq, IBV_WC_SUCCESS);
		fill(expected, TOTAL, number);
		ck_assert(memcmp(ends[number].buffer, expected, TOTAL) == 0);
	}
}

/* The senders' first bursts come while the receiver is stopped, and are more than it can hold. */
TEST(many_senders_overflow_one_receiver_and_all_their_data_arrives)
{
	struct process receiver, senders[SENDERS];

	make_hosts();
	run_far("ip link set eth0 gso_max_segs 1");
	receiver = spawn(receive_from_all, PORT);
	hear(receiver.fd);
	for (int i = 0; i < SENDERS; i++) {
		senders[i] = spawn_far(send_when_told, i);
		hear(senders[i].fd);
		hear(receiver.fd);
	}
	stop(receiver);
	for (int i = 0; i < SENDERS; i++)
		tell(senders[i].fd, 0);
	for (int i = 0; i < SENDERS; i++)
		hear(senders[i].fd);
	assert_ok(kill(receiver.pid, SIGCONT));
	for (int i = 0; i < SENDERS; i++)
		hear(senders[i].fd);
	tell(receiver.fd, 0);
	join(receiver);
	run(HAS_COUNTED("RcvbufErrors"));
}

/* ECN */

static void send_with_tos(const struct packet *packet, int tos)
{
	assert_ok(setsockopt(far_socket, IPPROTO_IP, IP_TOS, &tos, sizeof(tos)));
	send_packet(packet, "", -1);
}

static void expect_cnp(void)
{
	/* The opcode, the P_Key, BECN and the QP number. The PSN and 16 more bytes are zero. */
	static const uint8_t cnp[28] = { 0x81, 0, 0xff, 0xff, 0x40, 0, 0, SCRIPT_QPN };

	receive_packet();
	ck_assert_mem_eq(seen_bytes, cnp, sizeof(cnp));
}

/* The four values of the ECN field. Only the last says that there was congestion. */
TEST(a_marked_request_is_answered_by_a_cnp)
{
	struct packet write = connect_script();

	write.opcode = OP_WRITE_ONLY;
	for (int ecn = 0; ecn <= 3; ecn++, write.psn++) {
		send_with_tos(&write, 0x68 | ecn);
		if (ecn == 3)
			expect_cnp();
		ck_assert_int_eq(receive_packet().opcode, OP_ACK);
	}
}

TEST(so_is_a_marked_datagram)
{
	make_scripted_host();
	open_datagram_end();
	post_recv(&client, 0, MTU);
	send_with_tos(&(struct packet){ OP_SEND_ONLY, TRANSPORT_UD,
					.dest_qpn = client.id->qp->qp_num, .qkey = RDMA_UDP_QKEY,
					.src_qpn = SCRIPT_QPN },
		      3);
	expect_cnp();
	completion(client.id->recv_cq, IBV_WC_SUCCESS);
}

/* Nothing is acknowledged, so the burst ends where the first packet is sent again. */
LOOP_TEST(a_cnp_halves_the_first_burst, 2)
{
	struct packet write = connect_script();
	int burst = 1;

	if (_i)
		send_packet(&(struct packet){ OP_CNP, TRANSPORT_CNP, .dest_qpn = write.dest_qpn },
			    "", -1);
	write.opcode = OP_WRITE_ONLY;
	send_packet(&write, "", -1);
	ck_assert_int_eq(receive_packet().opcode, OP_ACK);
	assert_ok(rdma_post_send(server.id, NULL, server.buffer, BUFFER_SIZE, server.mr, 0));
	ck_assert_int_eq(receive_packet().opcode, OP_SEND_FIRST);
	while (receive_packet().opcode == OP_SEND_MIDDLE)
		burst++;
	ck_assert_int_eq(burst, _i ? 8 : 16);
}

/* The order of ACKs */

enum { RALLY = 1000 };

static void poll_and_reply(int parent, uint16_t port)
{
	tell(parent, listen_at(ip(FAR, port)));
	accept_next(&server);
	for (int i = 0; i < RALLY; i++) {
		expect_text(&server, "ping");
		post_recv(&server, 0, 64);
		send_text(&server, "pong");
	}
}

/* One CQ for both queues shows the order. */
TEST(a_send_completes_before_the_reply_to_it_arrives)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 64 }, .qp_type = IBV_QPT_RC };
	static char reply[64];
	struct process peer;
	struct ibv_mr *mr;

	make_hosts();
	peer = spawn_far(poll_and_reply, PORT);
	route_to(&client, ip(FAR, hear(peer.fd)));
	attr.send_cq = attr.recv_cq = ibv_create_cq(client.id->verbs, 2, NULL, NULL, 0);
	assert_ok(rdma_create_qp(client.id, NULL, &attr));
	mr = rdma_reg_msgs(client.id, reply, sizeof(reply));
	assert_ok(rdma_connect(client.id, NULL));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
	for (int i = 0; i < RALLY; i++) {
		assert_ok(rdma_post_recv(client.id, NULL, reply, sizeof(reply), mr));
		assert_ok(rdma_post_send(client.id, NULL, "ping", 5, NULL,
					 IBV_SEND_INLINE | IBV_SEND_SIGNALED));
		ck_assert_int_eq(completion(attr.send_cq, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
		ck_assert_int_eq(completion(attr.send_cq, IBV_WC_SUCCESS).opcode, IBV_WC_RECV);
	}
	join(peer);
}
