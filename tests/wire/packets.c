/* What urcm sends to the scripted host, and what it makes of packets that no peer should send. */
#include <rdma/urcm.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "carrier/shm/slot.h"
#include "cm/cm.h"
#include "script.h"
#include "wire/icrc.h"

static void assert_request_has_options(void)
{
	struct mad req;

	start_connecting(&client, ip(FAR, PORT));
	req = receive_mad();
	ck_assert(req.max_cm_retries == 3 && req.local_cm_timeout == 11 &&
		  req.remote_cm_timeout == 12);
	ck_assert_uint_eq(req.starting_psn, 0xabcdef);
}

TEST(options_show_in_the_request_and_its_ip_header)
{
	make_scripted_host();
	run("echo 17 >/proc/sys/net/ipv4/ip_default_ttl");
	open_end(&client, RDMA_PS_TCP);
	assert_ok(rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){ 0x68 },
				  1));
	assert_ok(set_own_option(client.id, URCM_OPTION_CM_RETRIES, 3));
	assert_ok(set_own_option(client.id, URCM_OPTION_LOCAL_CM_TIMEOUT, 11));
	assert_ok(set_own_option(client.id, URCM_OPTION_REMOTE_CM_TIMEOUT, 12));
	assert_ok(set_own_option(client.id, URCM_OPTION_STARTING_PSN, 0xabcdef));
	assert_fails(set_own_option(client.id, URCM_OPTION_CM_RETRIES, 16), EINVAL);
	assert_fails(set_own_option(client.id, URCM_OPTION_LOCAL_CM_TIMEOUT, 32), EINVAL);
	assert_fails(set_own_option(client.id, URCM_OPTION_STARTING_PSN, 1 << 24), EINVAL);
	assert_fails(set_own_option(client.id, URCM_OPTION_KEEPALIVE_MS, -1), EINVAL);
	assert_fails(
		rdma_set_option(client.id, URCM_OPTION, URCM_OPTION_CM_RETRIES, &(uint8_t){ 1 }, 1),
		EINVAL);
	assert_fails(set_own_option(client.id, 99, 0), ENOSYS);
	assert_request_has_options();
	ck_assert(seen_tos == 0x68 && seen_ttl == 17);
	assert_fails(set_own_option(client.id, URCM_OPTION_CM_RETRIES, 1), EINVAL);
}

/* In one list, so that they would all go out together. */
TEST(each_datagram_has_the_hop_limit_of_its_address_handle)
{
	static const uint8_t limits[] = { 9, 9, 200, 0, 9 };
	struct ibv_send_wr wrs[COUNT(limits)];
	struct ibv_sge sge;

	make_scripted_host();
	run("echo 17 >/proc/sys/net/ipv4/ip_default_ttl");
	open_end(&client, RDMA_PS_UDP);
	route_to(&client, ip(FAR, PORT));
	add_qp(&client);
	mad_encode((struct mad[]){ request_for(NEAR) }, client.buffer);
	sge = (struct ibv_sge){ (uintptr_t)client.buffer, MAD_SIZE, client.mr->lkey };
	for (int i = 0; i < COUNT(limits); i++) {
		struct ibv_ah_attr to = { .grh = { address_gid(ip(FAR, 0)),
						   .hop_limit = limits[i] },
					  .is_global = 1,
					  .port_num = 1 };

		wrs[i] = (struct ibv_send_wr){ .next = i + 1 < COUNT(limits) ? &wrs[i + 1] : NULL,
					       .sg_list = &sge,
					       .num_sge = 1,
					       .opcode = IBV_WR_SEND,
					       .wr.ud = { ibv_create_ah(client.id->pd, &to), 2 } };
	}
	assert_ok(ibv_post_send(client.id->qp, wrs, &(struct ibv_send_wr *){ NULL }));
	for (int i = 0; i < COUNT(limits); i++) {
		receive_mad();
		ck_assert_int_eq(seen_ttl, limits[i] ? limits[i] : 17);
		assert_ok(ibv_destroy_ah(wrs[i].wr.ud.ah));
	}
}

TEST(the_environment_gives_their_defaults)
{
	int log;

	make_scripted_host();
	log = capture_stderr();
	setenv("URCM_CM_RETRIES", "3", 1);
	setenv("URCM_LOCAL_CM_TIMEOUT", "011", 1);
	setenv("URCM_REMOTE_CM_TIMEOUT", "12", 1);
	setenv("URCM_STARTING_PSN", "0xabcdef", 1);
	setenv("URCM_KEEPALIVE_MS", "-1", 1);
	setenv("URCM_CONNECT_DEADLINE_MS", "5s", 1);
	assert_request_has_options();
	expect_log(log, "URCM_KEEPALIVE_MS=-1", "URCM_CONNECT_DEADLINE_MS=5s");
}

/* The good request at the end shows that all before it has been read, and not answered. */
TEST(malformed_and_unexpected_packets_are_counted_and_never_answered)
{
	struct packet other_key = mad_header, short_mad = mad_header;
	struct mad req = request_for(NEAR);
	uint8_t bytes[MAD_SIZE];
	int log;

	make_scripted_host();
	log = capture_stderr();
	setenv("URCM_LOG", "debug", 1);
	listen_at(ip(NEAR, PORT + 1));
	for (size_t size = 0; size < 32; size += 3)
		sendto(far_socket, "not a packet of any kind, really", size, 0, ip(NEAR, ROCE_PORT),
		       sizeof(struct sockaddr_in));
	send_mad(req, 100);
	mad_encode(&req, bytes);
	other_key.qkey++;
	send_packet(&other_key, bytes, -1);
	short_mad.length -= 4;
	send_packet(&short_mad, bytes, -1);
	send_packet(&(struct packet){ OP_SEND_ONLY, .ack_request = true, .dest_qpn = 0x123456 }, "",
		    -1);
	for (enum mad_attribute stray = MAD_MRA; stray <= MAD_RTU; stray++)
		send_mad((struct mad){ stray, .local_id = 1, .remote_id = 2 }, -1);
	req.local_id = 0;
	send_mad(req, -1);
	req.local_id = 0x600d;
	send_mad(req, -1);
	ck_assert_uint_eq(receive_mad().remote_id, 0x600d);
	expect_log(log, "from " FAR ": bad_icrc (9 so far)", "unexpected (4 so far)");
}

TEST(a_reply_with_communication_id_0_is_ignored)
{
	struct mad rep = { MAD_REP, .qpn = 0x20 };

	make_scripted_host();
	start_connecting(&client, ip(FAR, PORT));
	rep.remote_id = receive_mad().local_id;
	send_mad(rep, -1);
	rep.local_id = 0x600d;
	send_mad(rep, -1);
	expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
	ck_assert_uint_eq(receive_mad().remote_id, 0x600d);
}

static void tell_slot(int parent, uint16_t unused)
{
	listen_at(ip("127.0.0.1", 0));
	add_small_qp(listener.id);
	tell(parent, slot_of_qpn(listener.id->qp->qp_num));
	hear(parent);
}

/* A limit on file size leaves no room for a link. The second DREQ is for no process. */
TEST(the_reader_does_not_answer_for_a_process_that_it_cannot_reach)
{
	struct rlimit limit;
	uint32_t slot;

	make_scripted_host();
	slot = hear(spawn(tell_slot, 0).fd);
	listen_at(ip(NEAR, PORT));
	assert_ok(getrlimit(RLIMIT_FSIZE, &limit));
	assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 64 << 10, limit.rlim_max }));
	send_mad((struct mad){ MAD_DREQ, .local_id = 1, .remote_id = slot << COMM_ID_INDEX_BITS },
		 -1);
	send_mad((struct mad){ MAD_DREQ, .local_id = 2, .remote_id = 2 }, -1);
	ck_assert_uint_eq(receive_mad().remote_id, 2);
}

TEST(a_header_does_not_lead_to_a_loopback_listener)
{
	static struct end local;

	make_scripted_host();
	listen_at(ip("127.0.0.1", PORT));
	local = listener;
	listener = (struct end){ 0 };
	listen_at(ip(NEAR, PORT + 1));
	send_mad(request_for("127.0.0.1"), -1);
	ck_assert_uint_eq(receive_mad().status, 28);
	expect_nothing(&local);
}

TEST(only_the_address_of_the_peer_can_write)
{
	struct packet write = { OP_WRITE_ONLY, .ack_request = true, .dma_length = 4, .length = 4 };
	struct udp_ends ends = { address_gid(ip("10.77.0.9", 0)), address_gid(ip(NEAR, 0)),
				 ROCE_PORT };
	struct mad rep;
	uint8_t bytes[64];
	int stranger;

	make_scripted_host();
	run_far("ip addr add 10.77.0.9/24 dev eth0");
	go_far();
	stranger = open_port("10.77.0.9", ROCE_PORT);
	go_near();
	listen_at(ip(NEAR, PORT));
	send_mad(request_for(NEAR), -1);
	take_request(&server);
	assert_ok(rdma_accept(server.id, NULL));
	rep = receive_mad();
	write.dest_qpn = rep.qpn, write.psn = rep.starting_psn;
	write.address = (uintptr_t)server.buffer, write.rkey = server.mr->rkey;
	memcpy(packet_encode(&write, bytes), "bad", 4);
	icrc_append(&(struct icrc_series){ ends }, bytes, 32);
	sendto(stranger, bytes, 36, 0, ip(NEAR, ROCE_PORT), sizeof(struct sockaddr_in));
	send_packet(&write, "yes", -1);
	send_mad((struct mad){ MAD_RTU, .local_id = 7, .remote_id = rep.local_id }, -1);
	expect(&server, RDMA_CM_EVENT_ESTABLISHED, 0);
	ck_assert_str_eq((char *)server.buffer, "yes");
}

TEST(the_port_is_not_taken_until_another_host_is_involved)
{
	int fd;

	make_hosts();
	connect_pair();
	exchange(&client, &server);
	ck_assert_int_ge(open_port("127.0.0.1", ROCE_PORT), 0);
	fd = open_port(NEAR, ROCE_PORT);
	ck_assert_int_ge(fd, 0);
	close(fd);
	close_id(&listener);
	listen_at(ip(NEAR, PORT));
	assert_fails(open_port(NEAR, ROCE_PORT), EADDRINUSE);
}

TEST(when_a_stranger_has_the_port_only_local_traffic_works)
{
	static struct end remote;
	int log;

	make_hosts();
	log = capture_stderr();
	ck_assert_int_ge(open_port(NEAR, ROCE_PORT), 0);
	connect_pair_on(NEAR);
	exchange(&client, &server);
	expect_log(log, "local only at " NEAR, "4791");
	route_to(&remote, ip(FAR, PORT));
	add_qp(&remote);
	assert_fails(rdma_connect(remote.id, NULL), EADDRINUSE);
}

static void connect_to_near(int parent, uint16_t port)
{
	connect_to(&client, ip(NEAR, port));
}

/* The stranger outlasts the quick series of tries with which urcm starts. */
LOOP_TEST(a_listener_becomes_reachable_when_the_stranger_has_gone, 2)
{
	struct process peer;
	int stranger;

	make_hosts();
	setenv("URCM_LOG", "off", 1);
	stranger = open_port(NEAR, ROCE_PORT);
	listen_at(ip(_i ? "0.0.0.0" : NEAR, PORT));
	sleep(3);
	close(stranger);
	run("timeout 20 sh -c 'until ss -Huln src " NEAR ":4791 | grep -q .; do sleep 0.05; done'");
	peer = spawn_far(connect_to_near, PORT);
	accept_next(&server);
	join(peer);
}
