/* Connections and ports while processes fork, stop, idle and die. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ends.h"
#include "process.h"

static uint16_t listen_here(void)
{
	return listen_at(ip("127.0.0.1", 0));
}

static void serve_one_and_wait(int parent, uint16_t port)
{
	tell(parent, listen_at(ip("127.0.0.1", port)));
	accept_next(&server);
	tell(parent, 0);
	hear(parent);
}

TEST(a_killed_peer_disconnects_within_a_second_and_frees_its_port_at_once)
{
	struct process peer = spawn(serve_one_and_wait, 0);
	uint16_t port = hear(peer.fd);

	connect_to(&client, ip("127.0.0.1", port));
	hear(peer.fd);
	open_end(&listener, RDMA_PS_TCP);
	assert_fails(rdma_bind_addr(listener.id, ip("127.0.0.1", port)), EADDRINUSE);
	kill_now(peer);
	listen_at(ip("127.0.0.1", port));
	ck_assert(is_readable(client.channel->fd, 1000));
	expect(&client, RDMA_CM_EVENT_DISCONNECTED, 0);
}

static void take_one_and_wait(int parent, uint16_t port)
{
	tell(parent, listen_here());
	take_request(&server);
	tell(parent, 0);
	hear(parent);
}

TEST(an_acceptor_that_is_killed_has_rejected)
{
	struct process peer = spawn(take_one_and_wait, 0);

	start_connecting(&client, ip("127.0.0.1", hear(peer.fd)));
	hear(peer.fd);
	kill_now(peer);
	expect(&client, RDMA_CM_EVENT_REJECTED, 28);
}

static void reject_and_exit(int parent, uint16_t port)
{
	tell(parent, listen_here());
	take_request(&server);
	assert_ok(rdma_reject(server.id, "last words", 11));
}

TEST(what_a_process_says_just_before_it_exits_arrives)
{
	struct process peer = spawn(reject_and_exit, 0);

	start_connecting(&client, ip("127.0.0.1", hear(peer.fd)));
	join(peer);
	expect(&client, RDMA_CM_EVENT_REJECTED, 28);
	ck_assert_str_eq((char *)client.data, "last words");
}

static void receive_and_exit(int parent, uint16_t port)
{
	connect_to(&client, ip("127.0.0.1", port));
	expect_text(&client, "bye");
}

TEST(a_receiver_may_exit_as_soon_as_it_has_its_completion)
{
	uint16_t port = listen_here();

	for (int i = 0; i < 50; i++) {
		struct process peer = spawn(receive_and_exit, port);

		accept_next(&server);
		send_text(&server, "bye");
		join(peer);
		close_id(&server);
	}
}

static void serve_then_give_up_port(int parent, uint16_t port)
{
	serve_one_and_wait(parent, port);
	close_id(&listener);
	tell(parent, 0);
	hear(parent);
}

TEST(a_port_is_followed_to_its_next_holder_while_the_last_lives_on)
{
	struct process first = spawn(serve_then_give_up_port, 0), second;
	uint16_t port = hear(first.fd);
	static struct end again;

	connect_to(&client, ip("127.0.0.1", port));
	hear(first.fd);
	tell(first.fd, 0);
	hear(first.fd);
	second = spawn(serve_one_and_wait, port);
	hear(second.fd);
	connect_to(&again, ip("127.0.0.1", port));
	hear(second.fd);
}

static void connect_and_echo(int parent, uint16_t port)
{
	connect_to(&client, ip("127.0.0.1", port));
	expect_text(&client, "to the child");
	send_text(&client, "from the child");
}

TEST(after_a_fork_both_processes_connect_and_carry_data)
{
	static struct end from_child, second_client, second_server;
	struct process child;

	connect_pair();
	exchange(&client, &server);
	child = spawn(connect_and_echo, ntohs(rdma_get_src_port(listener.id)));
	accept_next(&from_child);
	send_text(&from_child, "to the child");
	expect_text(&from_child, "from the child");
	join(child);
	expect(&from_child, RDMA_CM_EVENT_DISCONNECTED, 0);

	exchange(&client, &server);
	start_connecting(&second_client, rdma_get_local_addr(listener.id));
	take_request(&second_server);
	assert_ok(rdma_accept(second_server.id, NULL));
	expect(&second_client, RDMA_CM_EVENT_ESTABLISHED, 0);
	exchange(&second_client, &second_server);
}

static struct end inherited[3];

static void use_inherited_memory(int parent, uint16_t port)
{
	client.channel = inherited[0].channel;
	connect_to(&client, ip("127.0.0.1", port));
	ck_assert_ptr_eq(client.id->pd, inherited[0].id->pd);
	assert_ok(rdma_post_send(client.id, NULL, inherited[0].buffer, 10, inherited[0].mr,
				 IBV_SEND_SIGNALED));
	completion(client.id->send_cq, IBV_WC_SUCCESS);
}

TEST(a_child_can_use_an_inherited_channel_pd_and_region)
{
	static struct end from_child;
	struct process child;

	connect_pair();
	memcpy(client.buffer, "inherited", 10);
	inherited[0] = client;
	child = spawn(use_inherited_memory, ntohs(rdma_get_src_port(listener.id)));
	accept_next(&from_child);
	expect_text(&from_child, "inherited");
	join(child);
	expect_nothing(&client);
}

static void destroy_inherited(int parent, uint16_t port)
{
	assert_fails(rdma_disconnect(inherited[0].id), EINVAL);
	for (int i = 0; i < COUNT(inherited); i++)
		close_id(&inherited[i]);
	rdma_destroy_event_channel(inherited[0].channel);
	rdma_destroy_event_channel(inherited[2].channel);
}

TEST(a_child_that_destroys_what_it_inherited_does_not_disturb_its_parent)
{
	connect_pair();
	assert_ok(rdma_write_cm_event(client.id, RDMA_CM_EVENT_USER, 0, 0));
	inherited[0] = client, inherited[1] = server, inherited[2] = listener;
	join(spawn(destroy_inherited, 0));
	expect(&client, RDMA_CM_EVENT_USER, 0);
	expect_nothing(&server);
	exchange(&client, &server);
}

static void write_to_reused_number(int parent, uint16_t fd)
{
	tell(fd, 42);
}

static void reuse_number_and_fork(int parent, uint16_t fd)
{
	ck_assert_int_eq(dup2(parent, fd), fd);
	join(spawn(write_to_reused_number, fd));
}

TEST(a_descriptor_that_a_child_has_reused_is_left_alone_by_its_next_fork)
{
	struct process child;

	open_end(&client, RDMA_PS_TCP);
	child = spawn(reuse_number_and_fork, client.channel->fd);
	ck_assert_uint_eq(hear(child.fd), 42);
	join(child);
}

static void just_wait(int parent, uint16_t port)
{
	hear(parent);
}

TEST(a_child_does_not_hold_the_ports_of_its_parent)
{
	uint16_t port = listen_here();

	for (int i = 0; i < 20; i++) {
		struct process child = spawn(just_wait, 0);

		close_id(&listener);
		listen_at(ip("127.0.0.1", port));
		kill_now(child);
	}
}

static void connect_then_fork(int parent, uint16_t port)
{
	connect_to(&client, ip("127.0.0.1", port));
	if (fork() != 0)
		tell(parent, 0);
	/* The grandchild outlives its parent, until the test closes the socket. */
	is_readable(parent, PATIENCE_MS * 2);
}

TEST(nor_does_it_hide_the_death_of_its_parent)
{
	struct process peer = spawn(connect_then_fork, listen_here());

	accept_next(&server);
	hear(peer.fd);
	assert_ok(kill(peer.pid, SIGKILL));
	expect(&server, RDMA_CM_EVENT_DISCONNECTED, 0);
}

static long context_switches(void)
{
	struct rusage usage;

	assert_ok(getrusage(RUSAGE_SELF, &usage));
	return usage.ru_nvcsw + usage.ru_nivcsw;
}

static long cpu_us(void)
{
	struct timespec used;

	assert_ok(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used));
	return used.tv_sec * 1000000 + used.tv_nsec / 1000;
}

/* A thread that spun would use CPU time, and one that woke to look around would switch. */
TEST(an_idle_connection_uses_no_cpu)
{
	struct process peer = spawn(connect_and_wait, listen_here());
	long switches, used_us;

	accept_next(&server);
	send_text(&server, "and then nothing");
	usleep(500000);
	switches = context_switches();
	used_us = cpu_us();
	usleep(1000000);
	ck_assert_int_le(context_switches() - switches, 3);
	ck_assert_int_lt(cpu_us() - used_us, 10000);
	kill_now(peer);
}

static void connect_impatiently(struct end *end, uint16_t port)
{
	open_end(end, RDMA_PS_TCP);
	assert_ok(rdma_set_option(end->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
				  &(uint8_t){ 8 }, 1));
	connect_to(end, ip("127.0.0.1", port));
}

TEST(a_stopped_peer_keeps_its_connection_and_a_dead_one_fails_the_send)
{
	struct process peer = spawn(serve_one_and_wait, 0);
	struct ibv_wc wc;

	connect_impatiently(&client, hear(peer.fd));
	hear(peer.fd);
	stop(peer);
	assert_ok(rdma_post_send(client.id, NULL, client.buffer, 8, client.mr, IBV_SEND_SIGNALED));
	expect_nothing(&client);
	ck_assert_int_eq(ibv_poll_cq(client.id->send_cq, 1, &wc), 0);
	assert_ok(kill(peer.pid, SIGCONT));
	completion(client.id->send_cq, IBV_WC_SUCCESS);

	kill_now(peer);
	assert_ok(rdma_post_send(client.id, NULL, client.buffer, 8, client.mr, 0));
	completion(client.id->send_cq, IBV_WC_RETRY_EXC_ERR);
}

/* A second mapping, because the library removes its own when the link ends. */
static uint32_t *map_link_again(size_t *size)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512], *rest;
	uintptr_t start;

	do
		ck_assert_ptr_nonnull(fgets(line, sizeof(line), maps));
	while (!strstr(line, "urcm-link"));
	fclose(maps);
	start = strtoul(line, &rest, 16);
	*size = strtoul(rest + 1, NULL, 16) - start;
	return mremap((void *)start, 0, *size, MREMAP_MAYMOVE);
}

/* Garbage with the look of records, over both of its rings. */
static void connect_and_scribble(int parent, uint16_t port)
{
	unsigned seed = hear(parent);
	uint32_t *words;
	size_t size;

	connect_to(&client, ip("127.0.0.1", port));
	hear(parent);
	words = map_link_again(&size);
	ck_assert_ptr_ne(words, MAP_FAILED);
	for (size_t i = 0; i < size / sizeof(*words); i++) {
		seed = seed * 1103515245 + 12345;
		words[i] = i % 16 ? seed : (seed >> 28) << 24 | (seed >> 16) % 100 * 4;
	}
}

LOOP_TEST(a_peer_that_scribbles_on_its_link_loses_only_its_own_connection, 10)
{
	static struct end scribbler;
	struct process peer;

	setenv("URCM_LOG", "off", 1);
	connect_pair();
	peer = spawn(connect_and_scribble, ntohs(rdma_get_src_port(listener.id)));
	tell(peer.fd, _i);
	accept_next(&scribbler);
	tell(peer.fd, 0);
	join(peer);
	expect(&scribbler, RDMA_CM_EVENT_DISCONNECTED, 0);
	exchange(&client, &server);
}

enum { MANY = 5000 }; /* more QPs than one slot numbers */

static void accept_many(int parent, uint16_t port)
{
	tell(parent, listen_here());
	for (int i = 0; i < MANY; i++) {
		expect(&listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
		add_small_qp(listener.event.id);
		assert_ok(rdma_accept(listener.event.id, NULL));
		expect(&listener, RDMA_CM_EVENT_ESTABLISHED, 0);
	}
	hear(parent);
}

TEST(thousands_of_connections_cost_no_descriptor_each)
{
	static struct rdma_cm_id *ids[MANY];
	struct process peer = spawn(accept_many, 0);
	uint16_t port = hear(peer.fd);
	int before = count_descriptors();

	for (int i = 0; i < MANY; i++) {
		client.id = NULL;
		route_to(&client, ip("127.0.0.1", port));
		add_small_qp(ids[i] = client.id);
		assert_ok(rdma_connect(ids[i], NULL));
		expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
		assert_ok(rdma_post_writev(ids[i], NULL, NULL, 0, IBV_SEND_SIGNALED, 0, 0));
		completion(ids[i]->qp->send_cq, IBV_WC_SUCCESS);
	}
	ck_assert_int_lt(count_descriptors() - before, 20);
	kill_now(peer);
	for (int i = 0; i < MANY; i++)
		expect(&client, RDMA_CM_EVENT_DISCONNECTED, 0);
}
