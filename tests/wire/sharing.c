/* Several processes share port 4791 of one address, and some are stopped or killed. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "script.h"
#include "servers.h"

enum { SERVERS = 3, REJ_TIMED_OUT = 4, REJ_NO_LISTENER = 8, REJ_BY_PROGRAM = 28 };

static struct end clients[SERVERS], later[SERVERS];
static struct process servers[SERVERS];

/* Without probes, nothing but a message from the far host can end an idle connection. */
static void make_hosts_without_keepalive(void)
{
	postpone_keepalive_probes();
	make_hosts();
}

/* The first to start is the one that reads the port. */
static void start_servers(void)
{
	make_hosts_without_keepalive();
	for (int i = 0; i < SERVERS; i++) {
		servers[i] = connect_to_new_server(&clients[i], PORT + i);
		ping(&clients[i], servers[i]);
	}
}

static void use_servers_but(int skipped)
{
	for (int i = 0; i < SERVERS; i++) {
		if (i == skipped)
			continue;
		ping(&clients[i], servers[i]);
		connect_to_server(&later[i], servers[i], PORT + i);
		ping(&later[i], servers[i]);
	}
}

static void resume(struct process process)
{
	assert_ok(kill(process.pid, SIGCONT));
}

static void await_socket_count(int count)
{
	char command[160];

	snprintf(command, sizeof(command),
		 "timeout %d sh -c 'until [ $(ss -Hul sport 4791 | wc -l) = %d ]; do sleep 0.01; "
		 "done'",
		 PATIENCE_MS / 1000, count);
	run_far(command);
}

LOOP_TEST(three_servers_share_an_address_and_any_one_may_be_killed, SERVERS)
{
	start_servers();
	kill_now(servers[_i]);
	expect(&clients[_i], RDMA_CM_EVENT_DISCONNECTED, 0);
	use_servers_but(_i);
	start_connecting(&later[_i], ip(FAR, PORT + _i));
	expect(&later[_i], RDMA_CM_EVENT_REJECTED, REJ_NO_LISTENER);
}

LOOP_TEST(three_servers_share_an_address_and_any_one_may_be_stopped, SERVERS)
{
	start_servers();
	stop(servers[_i]);
	use_servers_but(_i);
	resume(servers[_i]);
	ping(&clients[_i], servers[_i]);
}

TEST(the_port_is_read_as_long_as_any_process_runs)
{
	start_servers();
	for (int round = 0; round < 2 * SERVERS; round++) {
		int running = (round + 1) % SERVERS;

		for (int i = 0; i < SERVERS; i++)
			if (i != running)
				stop(servers[i]);
		ping(&clients[running], servers[running]);
		for (int i = 0; i < SERVERS; i++)
			resume(servers[i]);
	}
}

/* Each server starts while all those before it are stopped, and so binds a socket of its own. */
static void start_servers_and_stop_all_but_the_last(void)
{
	make_hosts_without_keepalive();
	for (int i = 0; i < SERVERS; i++) {
		if (i)
			stop(servers[i - 1]);
		servers[i] = connect_to_new_server(&clients[i], PORT + i);
		ping(&clients[i], servers[i]);
	}
	await_socket_count(SERVERS);
}

TEST(listeners_that_start_beside_stopped_processes_are_reached_and_share_one_socket_later)
{
	start_servers_and_stop_all_but_the_last();
	for (int i = SERVERS - 2; i >= 0; i--) {
		resume(servers[i]);
		await_socket_count(i + 1);
		for (int j = i; j < SERVERS; j++)
			ping(&clients[j], servers[j]);
	}
	/* Its connection has moved with it to the first socket's table. */
	kill_now(servers[2]);
	expect(&clients[2], RDMA_CM_EVENT_DISCONNECTED, 0);
}

static void be_a_client(int parent, uint16_t port)
{
	connect_to(&client, ip(FAR, port));
	hear(parent);
}

/*
 * The kernel gives the last socket the index of one that closes. If packets were then shared out
 * by the sender's port, some of these clients would reach the stopped process.
 */
LOOP_TEST(packets_keep_coming_to_the_running_process_when_a_stopped_one_is_killed, SERVERS - 1)
{
	start_servers_and_stop_all_but_the_last();
	kill_now(servers[_i]);
	for (int i = 0; i < 10; i++) {
		spawn(be_a_client, PORT + 2);
		tell(servers[2].fd, NEXT);
		hear(servers[2].fd);
	}
}

TEST(a_running_process_answers_a_newcomer_in_place_of_the_stopped_reader)
{
	static struct end newest;
	struct process peer;

	start_servers();
	stop(servers[0]);
	peer = connect_to_new_server(&newest, PORT + SERVERS);
	ping(&newest, peer);
	await_socket_count(1);
}

static void listen_near(int parent, uint16_t port)
{
	tell(parent, listen_at(ip(NEAR, port)));
	accept_next(&server);
}

/* More requests wait for the stopped listener than the reader has room for. */
TEST(requests_for_a_stopped_listener_do_not_keep_out_others)
{
	struct process stopped, running;
	struct mad request;

	make_scripted_host();
	listen_at(ip(NEAR, PORT + 2));
	stopped = spawn(listen_near, PORT);
	running = spawn(listen_near, PORT + 1);
	hear(stopped.fd);
	hear(running.fd);
	stop(stopped);
	request = request_for(NEAR);
	for (int i = 0; i < 1100; i++) {
		send_mad(request, -1);
		/* The answer to this shows that the request has been read. */
		send_mad((struct mad){ .attribute = MAD_DREQ }, -1);
		ck_assert_int_eq(receive_mad().attribute, MAD_DREP);
	}
	request.service_id++;
	send_mad(request, -1);
	ck_assert_int_eq(receive_mad().attribute, MAD_REP);
}

static ssize_t wait_for_parent(void *parent, const char *bytes, size_t size)
{
	tell(*(int *)parent, 0);
	hear(*(int *)parent);
	return (ssize_t)size;
}

/* Streams are flushed after the last destructor has run. */
static void read_the_port_and_exit_slowly(int parent, uint16_t port)
{
	tell(parent, listen_at(ip(NEAR, port)));
	hear(parent);
	fputc(0, fopencookie(&parent, "w", (cookie_io_functions_t){ .write = wait_for_parent }));
	exit(0);
}

/* It could end between reading a packet and passing that on. */
TEST(a_reader_that_is_exiting_leaves_the_port_to_another)
{
	struct process reader, peer;
	int log;

	make_hosts();
	reader = spawn(read_the_port_and_exit_slowly, PORT);
	hear(reader.fd);
	peer = start_server(PORT);
	setenv("URCM_LOG", "debug", 1);
	log = capture_stderr();
	connect_to_server(&client, peer, PORT);
	tell(reader.fd, 0);
	hear(reader.fd);
	ping(&client, peer);
	expect_log(log, "reading UDP port 4791", NEAR);
	tell(reader.fd, 0);
	join(reader);
	ping(&client, peer);
}

/* Killed processes */

enum { HAS_REQUEST, HAS_ACCEPTED, IS_ESTABLISHED, HAS_DISCONNECT, STEPS };

static void accept_until(int parent, uint16_t step)
{
	tell(parent, listen_at(ip(FAR, PORT)));
	take_request(&server);
	if (step >= HAS_ACCEPTED)
		assert_ok(rdma_accept(server.id, NULL));
	if (step >= IS_ESTABLISHED)
		expect(&server, RDMA_CM_EVENT_ESTABLISHED, 0);
	if (step >= HAS_DISCONNECT)
		expect(&server, RDMA_CM_EVENT_DISCONNECTED, 0);
	tell(parent, 0);
	hear(parent);
}

/* The survivor starts first in one half of the cases, and so is the reader. */
static struct process start_victim(void (*body)(int parent, uint16_t step), int number)
{
	struct process victim;

	if (number % 2)
		connect_to_new_server(&later[0], PORT + 1);
	victim = spawn_far(body, number / 2);
	hear(victim.fd);
	if (number % 2 == 0)
		connect_to_new_server(&later[0], PORT + 1);
	await_socket_count(1);
	return victim;
}

/* A connector with no QP sends its RTU only when its program says so. */
static void connect_without_qp(void)
{
	route_to(&client, ip(FAR, PORT));
	assert_ok(rdma_connect(client.id, &(struct rdma_conn_param){ .qp_num = 0x20 }));
}

LOOP_TEST(a_survivor_answers_for_an_acceptor_that_is_killed_at_any_step, 2 * STEPS)
{
	struct process victim;
	int step = _i / 2;

	make_hosts_without_keepalive();
	victim = start_victim(accept_until, _i);
	connect_without_qp();
	if (step >= HAS_ACCEPTED)
		expect(&client, RDMA_CM_EVENT_CONNECT_RESPONSE, 0);
	if (step >= IS_ESTABLISHED)
		assert_ok(rdma_establish(client.id));
	if (step >= HAS_DISCONNECT)
		assert_ok(rdma_disconnect(client.id));
	hear(victim.fd);
	/* From here on the far host hears nothing, so it cannot be answering a retransmission. */
	run_far(DROP(""));
	kill_now(victim);
	if (step < IS_ESTABLISHED)
		expect(&client, RDMA_CM_EVENT_REJECTED, REJ_BY_PROGRAM);
	else
		expect(&client, RDMA_CM_EVENT_DISCONNECTED, 0);
}

enum { HAS_ASKED, HAS_REPLY, HAS_CONFIRMED, CONNECTOR_STEPS };

static void connect_until(int parent, uint16_t step)
{
	tell(parent, listen_at(ip(FAR, PORT)));
	hear(parent);
	route_to(&client, ip(NEAR, PORT));
	assert_ok(rdma_connect(client.id, &(struct rdma_conn_param){ .qp_num = 0x20 }));
	expect(&client, RDMA_CM_EVENT_CONNECT_RESPONSE, 0);
	if (step == HAS_CONFIRMED)
		assert_ok(rdma_establish(client.id));
	tell(parent, 0);
	hear(parent);
}

LOOP_TEST(a_survivor_answers_for_a_connector_that_is_killed_at_any_step, 2 * CONNECTOR_STEPS)
{
	struct process victim;
	int step = _i / 2;

	make_hosts_without_keepalive();
	victim = start_victim(connect_until, _i);
	listen_at(ip(NEAR, PORT));
	tell(victim.fd, 0);
	take_request(&server);
	if (step == HAS_ASKED)
		stop(victim);
	assert_ok(rdma_accept(server.id, NULL));
	if (step == HAS_CONFIRMED)
		expect(&server, RDMA_CM_EVENT_ESTABLISHED, 0);
	if (step != HAS_ASKED)
		hear(victim.fd);
	run_far(DROP(""));
	kill_now(victim);
	if (step == HAS_CONFIRMED)
		expect(&server, RDMA_CM_EVENT_DISCONNECTED, 0);
	else
		expect(&server, RDMA_CM_EVENT_REJECTED,
		       step == HAS_ASKED ? REJ_TIMED_OUT : REJ_BY_PROGRAM);
}

/* The third has no link to the second until it has taken over from the first. */
TEST(a_survivor_answers_for_the_reader_and_for_a_process_that_died_unseen)
{
	start_servers();
	stop(servers[0]);
	kill_now(servers[1]);
	kill_now(servers[0]);
	expect(&clients[0], RDMA_CM_EVENT_DISCONNECTED, 0);
	expect(&clients[1], RDMA_CM_EVENT_DISCONNECTED, 0);
	ping(&clients[2], servers[2]);
}

TEST(a_survivor_repeats_its_message_in_case_that_is_lost)
{
	start_servers();
	run(DROP("udp length 288 numgen inc mod 1000 < 2"));
	kill_now(servers[1]);
	expect(&clients[1], RDMA_CM_EVENT_DISCONNECTED, 0);
	run("nft list ruleset | grep -q 'packets 2 '");
}
