/* urcm on both hosts, while packets are lost, links are cut and processes die. */
#include <rdma/urcm.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "servers.h"

#define DROP_5_PERCENT DROP("numgen random mod 100 < 5")
#define HAS_DROPPED "nft list ruleset | grep -q 'packets [1-9][0-9].* drop'"

static void make_lossy_hosts(void)
{
	make_hosts();
	run(DROP_5_PERCENT);
	run_far(DROP_5_PERCENT);
}

enum { CONNECTIONS = 1000 };

/* A command that counts the MRAs that reach a host. The MAD's attribute is at byte 44 of UDP. */
#define COUNT_MRAS                                                                                 \
	"nft 'add rule inet faults in udp dport 4791 @th,352,16 0x11 counter comment MRA'"
#define AWAIT_100_MRAS                                                                             \
	"timeout 60 sh -c 'until nft list ruleset | grep -qE \"packets [0-9]{3,} .*MRA\"; "        \
	"do sleep 0.05; done'"

/* Accept any request and answer any disconnect, until @goal has come for every connection. */
static void handle_events(struct end *end, enum rdma_cm_event_type goal)
{
	for (int count = 0; count < CONNECTIONS;) {
		struct rdma_cm_event event;

		assert_step(setup_take_event(end->channel, &event, NULL));
		ck_assert_msg(event.status == 0, "%s (%d)", rdma_event_str(event.event),
			      event.status);
		assert_step(setup_advance(&event, add_small_qp));
		if (event.event == RDMA_CM_EVENT_DISCONNECTED)
			assert_ok(rdma_disconnect(event.id));
		count += event.event == goal;
		/*
		 * While the client stalls, it answers repeated REPs with MRAs. Some of the RTUs
		 * that follow those MRAs will be lost.
		 */
		if (event.event == RDMA_CM_EVENT_ESTABLISHED && count == 1 && end == &client)
			run_far(AWAIT_100_MRAS);
	}
}

static void accept_all(int parent, uint16_t port)
{
	tell(parent, listen_at(ip(FAR, port)));
	handle_events(&listener, RDMA_CM_EVENT_ESTABLISHED);
	tell(parent, 0);
	handle_events(&listener, RDMA_CM_EVENT_DISCONNECTED);
	hear(parent);
}

TEST(a_thousand_connections_open_and_close_through_loss)
{
	static struct rdma_cm_id *ids[CONNECTIONS];
	struct process peer;

	make_lossy_hosts();
	run_far(COUNT_MRAS);
	peer = spawn_far(accept_all, PORT);
	hear(peer.fd);
	for (int i = 0; i < CONNECTIONS; i++) {
		open_end(&client, RDMA_PS_TCP);
		assert_ok(rdma_resolve_addr(ids[i] = client.id, NULL, ip(FAR, PORT), PATIENCE_MS));
	}
	handle_events(&client, RDMA_CM_EVENT_ESTABLISHED);
	hear(peer.fd);
	for (int i = 0; i < CONNECTIONS; i++)
		assert_ok(rdma_disconnect(ids[i]));
	handle_events(&client, RDMA_CM_EVENT_DISCONNECTED);
	tell(peer.fd, 0);
	join(peer);
	run(HAS_DROPPED);
	run_far(HAS_DROPPED);
}

enum { BY_SEND, BY_WRITE, BY_READ, WAYS, MESSAGE = 4000000, MESSAGES = 25 };

static void assert_holds(const uint8_t *bytes, unsigned salt)
{
	static uint8_t expected[MESSAGE];

	fill(expected, MESSAGE, salt);
	ck_assert(memcmp(bytes, expected, MESSAGE) == 0);
}

static void be_the_target(int parent, uint16_t way)
{
	struct ibv_wc wc;

	tell(parent, listen_at(ip(FAR, PORT)));
	accept_next(&server);
	expect_text(&server, "start");
	for (unsigned i = 0; i < MESSAGES; i++) {
		if (way == BY_SEND)
			post_recv(&server, 0, MESSAGE);
		if (way == BY_READ)
			fill(server.buffer, MESSAGE, i);
		tell(parent, (uintptr_t)server.buffer);
		tell(parent, server.mr->rkey);
		hear(parent);
		if (way == BY_SEND)
			ck_assert(rdma_get_recv_comp(server.id, &wc) == 1 &&
				  wc.byte_len == MESSAGE);
		if (way != BY_READ)
			assert_holds(server.buffer, i);
	}
}

LOOP_TEST(a_hundred_megabytes_arrive_intact_through_loss, WAYS)
{
	struct process peer;
	struct ibv_wc wc;

	make_lossy_hosts();
	peer = spawn_far(be_the_target, _i);
	connect_to(&client, ip(FAR, hear(peer.fd)));
	send_text(&client, "start");
	for (unsigned i = 0; i < MESSAGES; i++) {
		uint64_t address = hear(peer.fd), rkey = hear(peer.fd);

		fill(client.buffer, MESSAGE, _i == BY_READ ? i + 1 : i);
		if (_i == BY_SEND)
			assert_ok(rdma_post_send(client.id, NULL, client.buffer, MESSAGE, client.mr,
						 IBV_SEND_SIGNALED));
		else
			assert_ok((_i == BY_READ ? rdma_post_read : rdma_post_write)(
				client.id, NULL, client.buffer, MESSAGE, client.mr,
				IBV_SEND_SIGNALED, address, rkey));
		ck_assert(rdma_get_send_comp(client.id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
		assert_holds(client.buffer, i);
		tell(peer.fd, 0);
	}
	join(peer);
	run(HAS_DROPPED);
}

TEST(keepalive_spares_a_live_connection_and_ends_one_across_a_cut_link)
{
	struct process peer;

	make_hosts();
	setenv("URCM_KEEPALIVE_MS", "2000", 1);
	peer = connect_to_new_server(&client, PORT);
	ck_assert(!is_readable(client.channel->fd, 2500));
	ping(&client, peer);
	run(DROP(""));
	run_far(DROP(""));
	expect(&client, RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT);
}

/* Two probes go unanswered, and the third finds the port closed. */
TEST(by_default_a_stopped_peer_keeps_its_idle_connection_until_it_is_killed)
{
	struct process peer;

	make_hosts();
	peer = connect_to_new_server(&client, PORT);
	stop(peer);
	ck_assert(!is_readable(client.channel->fd, 32000));
	kill_now(peer);
	expect(&client, RDMA_CM_EVENT_DISCONNECTED, 0);
}

TEST(a_killed_peer_is_found_out_by_its_closed_port)
{
	make_hosts();
	kill_now(connect_to_new_server(&client, PORT));
	assert_ok(rdma_post_sendv(client.id, NULL, NULL, 0, 0));
	expect(&client, RDMA_CM_EVENT_DISCONNECTED, 0);
}

static void accept_and_exit(int parent, uint16_t port)
{
	tell(parent, listen_at(ip(FAR, port)));
	accept_next(&server);
	exit(0);
}

TEST(a_peer_that_exits_says_goodbye)
{
	struct process peer;

	make_hosts();
	postpone_keepalive_probes();
	peer = spawn_far(accept_and_exit, PORT);
	connect_to(&client, ip(FAR, hear(peer.fd)));
	expect(&client, RDMA_CM_EVENT_DISCONNECTED, 0);
}

static void accept_and_outlive_a_child(int parent, uint16_t port)
{
	tell(parent, listen_at(ip(FAR, port)));
	accept_next(&server);
	settle();
	exit_in_raw_child();
	tell(parent, 0);
	hear(parent);
}

TEST(the_exit_of_a_child_that_skipped_the_fork_handlers_ends_no_connection)
{
	struct process peer;

	make_hosts();
	peer = spawn_far(accept_and_outlive_a_child, PORT);
	connect_to(&client, ip(FAR, hear(peer.fd)));
	hear(peer.fd);
	expect_nothing(&client);
}

enum { RALLY = 2000 };

/* After the rally this thread receives by polling, and the library's thread is asleep. */
static void answer_all_but_the_last(int parent, uint16_t port)
{
	tell(parent, listen_at(ip(FAR, port)));
	accept_next(&server);
	for (int i = 0; i < RALLY; i++) {
		expect_text(&server, "ping");
		post_recv(&server, 0, 64);
		send_text(&server, "pong");
	}
	expect_text(&server, "last");
	exit(0);
}

TEST(a_receiver_that_exits_at_once_still_acknowledges)
{
	struct process peer;

	make_hosts();
	peer = spawn_far(answer_all_but_the_last, PORT);
	connect_to(&client, ip(FAR, hear(peer.fd)));
	for (int i = 0; i < RALLY; i++) {
		send_text(&client, "ping");
		expect_text(&client, "pong");
		post_recv(&client, 0, 64);
	}
	send_text(&client, "last");
	join(peer);
}

LOOP_TEST(a_host_with_no_rdma_refuses_at_once, 2)
{
	make_hosts();
	open_end(&client, _i ? RDMA_PS_UDP : RDMA_PS_TCP);
	start_connecting(&client, ip(FAR, PORT));
	expect(&client, _i ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_REJECTED, _i ? 1 : 8);
}

static void answer_for_ever(int parent, uint16_t port)
{
	tell(parent, listen_at(ip(FAR, port)));
	accept_next(&server);
	for (;;) {
		expect_text(&server, "ping");
		post_recv(&server, 0, 64);
		send_text(&server, "pong");
	}
}

/* The loop does not watch for errors while the program polls the port. */
TEST(a_refusal_is_noticed_while_another_connection_is_polled)
{
	struct end refused = { 0 };
	struct process peer;

	make_hosts();
	run_far("ip address add 10.77.0.3/24 dev eth0");
	peer = spawn_far(answer_for_ever, PORT);
	connect_to(&client, ip(FAR, hear(peer.fd)));
	route_to(&refused, ip("10.77.0.3", PORT));
	add_qp(&refused);
	for (int i = 0; i <= RALLY || !is_readable(refused.channel->fd, 0); i++) {
		ck_assert_int_lt(i, 10 * RALLY);
		if (i == RALLY)
			assert_ok(rdma_connect(refused.id, NULL));
		send_text(&client, "ping");
		expect_text(&client, "pong");
		post_recv(&client, 0, 64);
	}
	expect(&refused, RDMA_CM_EVENT_REJECTED, 8);
	kill_now(peer);
}

TEST(a_connect_to_a_silent_host_ends_at_its_deadline)
{
	make_hosts();
	run_far(DROP(""));
	route_to(&client, ip(FAR, PORT));
	add_qp(&client);
	assert_ok(set_own_option(client.id, URCM_OPTION_CONNECT_DEADLINE_MS, 1500));
	assert_ok(rdma_connect(client.id, NULL));
	expect_nothing(&client);
	expect(&client, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
}

TEST(the_path_mtu_steps_down_to_what_the_way_back_carries)
{
	struct process peer;

	make_hosts();
	run_far("ip route add " NEAR " dev eth0 mtu lock 500");
	peer = connect_to_new_server(&client, PORT);
	ck_assert_int_eq(client.id->route.path_rec->mtu, IBV_MTU_256);
	ping(&client, peer);
}

static void connect_to_new_address(int parent, uint16_t port)
{
	connect_to(&client, ip("10.77.0.3", port));
}

static void expect_gid_change(struct ibv_context *context, const char *at_index_4)
{
	struct ibv_async_event event;
	union ibv_gid gid;

	ck_assert(is_readable(context->async_fd, PATIENCE_MS));
	assert_ok(ibv_get_async_event(context, &event));
	ck_assert(event.event_type == IBV_EVENT_GID_CHANGE && event.element.port_num == 1);
	ibv_ack_async_event(&event);
	assert_ok(ibv_query_gid(context, 1, 4, &gid));
	ck_assert_str_eq((struct gid_text[]) { gid_text(&gid) } -> text, at_index_4);
}

TEST(addresses_that_come_and_go_are_followed)
{
	static struct ibv_context **contexts;
	struct process peer;

	make_hosts();
	listen_at(ip("0.0.0.0", PORT));
	contexts = rdma_get_devices(NULL);
	run("ip addr add 10.77.0.3/32 dev eth0");
	expect_gid_change(contexts[0], "10.77.0.3");
	peer = spawn_far(connect_to_new_address, PORT);
	accept_next(&server);
	join(peer);
	run("ip addr del 10.77.0.3/32 dev eth0");
	expect_gid_change(contexts[0], "::");
}
