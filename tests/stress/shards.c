/* CQs and QPs that different threads create and use, and all that has to cross between those. */
#include <signal.h>
#include <unistd.h>

#include "api/ends.h"
#include "api/process.h"
#include "carrier/shm/link.h"
#include "ledger.h"
#include "threads.h"

enum {
	THREADS = 3,
	WINDOW = 48, /* of the largest messages, more than a ring holds */
	SLOTS = 2 * WINDOW,
	SLOT_SIZE = 32 << 10,
	MESSAGES = 4000,
};

static struct end ours[THREADS], theirs[THREADS];

static void run_each(struct end *ends, int count, void *(*body)(void *end))
{
	pthread_t threads[THREADS];

	for (int i = 0; i < count; i++)
		MUST(!pthread_create(&threads[i], NULL, body, &ends[i]));
	finish(threads, count);
}

static void *create_qp_here(void *end)
{
	add_qp(end);
	return NULL;
}

/* Its CQs then belong to a thread other than the first. */
static void add_qp_in_new_thread(struct end *end)
{
	run_each(end, 1, create_qp_here);
}

static void accept_in_new_thread(struct end *end)
{
	adopt_request(end);
	add_qp_in_new_thread(end);
	post_recv(end, 0, 1024);
	assert_ok(rdma_accept(end->id, NULL));
	expect(end, RDMA_CM_EVENT_ESTABLISHED, 0);
}

/* Take the first shard, so that the next thread to create a CQ gets another. */
static void take_first_turn(struct rdma_cm_id *id)
{
	ck_assert_ptr_nonnull(ibv_create_cq(id->verbs, 1, NULL, NULL, 0));
}

/* Talking, and echoing */

static uint8_t *slot(const struct end *end, uint64_t number)
{
	return end->buffer + number % SLOTS * SLOT_SIZE;
}

static uint32_t size_of(uint32_t number)
{
	return number / 256 % 2 ? SLOT_SIZE : 1 + number % 100;
}

static void offer(const struct end *end, uint64_t number)
{
	MUST(!rdma_post_recv(end->id, (void *)number, slot(end, number), SLOT_SIZE, end->mr));
}

static bool poll_one(struct ibv_cq *cq, struct ibv_wc *wc)
{
	if (!ibv_poll_cq(cq, 1, wc))
		return false;
	MUST(wc->status == IBV_WC_SUCCESS);
	return true;
}

static void *talk(void *argument)
{
	const struct end *end = argument;
	static _Thread_local uint8_t expected[SLOT_SIZE];
	struct ibv_wc wc;

	for (uint32_t sent = 0, done = 0, heard = 0; MIN(done, heard) < MESSAGES;) {
		if (sent < MIN(MIN(done, heard) + WINDOW, MESSAGES)) {
			memset(slot(end, sent), (uint8_t)sent, size_of(sent));
			offer(end, sent + WINDOW);
			MUST(!rdma_post_send(end->id, NULL, slot(end, sent), size_of(sent), end->mr,
					     IBV_SEND_SIGNALED));
			sent++;
		}
		done += poll_one(end->id->send_cq, &wc);
		if (!poll_one(end->id->recv_cq, &wc))
			continue;
		MUST(wc.byte_len == size_of(heard) &&
		     !memcmp(slot(end, wc.wr_id), memset(expected, (uint8_t)heard, wc.byte_len),
			     wc.byte_len));
		heard++;
	}
	return NULL;
}

/* Returns how many echoes have been acknowledged. */
static int echo_once(const struct end *end)
{
	struct ibv_wc wc;
	int done = 0;

	if (poll_one(end->id->recv_cq, &wc))
		MUST(!rdma_post_send(end->id, (void *)wc.wr_id, slot(end, wc.wr_id), wc.byte_len,
				     end->mr, IBV_SEND_SIGNALED));
	for (; poll_one(end->id->send_cq, &wc); done++)
		offer(end, wc.wr_id);
	return done;
}

static void *echo(void *end)
{
	for (int done = 0; done < MESSAGES;)
		done += echo_once(end);
	return NULL;
}

static void *echo_all(void *unused)
{
	for (int done = 0, turn = 0; done < THREADS * MESSAGES; turn++)
		done += echo_once(&theirs[turn % THREADS]);
	return NULL;
}

static void greet_talker(struct end *end)
{
	expect_text(end, "hello");
	for (int i = 0; i < SLOTS; i++)
		offer(end, i);
	send_text(end, "ready");
}

/* RC would hide a packet that has overtaken another, by sending both again. UC loses one. */
static enum ibv_qp_type qp_type;

static void open_at(struct end *end, uint16_t port)
{
	struct rdma_addrinfo info = { .ai_flags = port ? 0 : RAI_PASSIVE,
				      .ai_qp_type = qp_type,
				      .ai_port_space = RDMA_PS_IB,
				      .ai_src_addr = ip("127.0.0.1", 0),
				      .ai_dst_addr = ip("127.0.0.1", port) };

	end->channel = rdma_create_event_channel();
	assert_ok(rdma_create_ep(&end->id, &info, NULL, NULL));
	assert_ok(rdma_migrate_id(end->id, end->channel));
}

enum { ROUNDS = 3 };

static void be_the_echo(int parent, uint16_t has_threads)
{
	open_at(&listener, 0);
	assert_ok(rdma_listen(listener.id, 0));
	tell(parent, ntohs(rdma_get_src_port(listener.id)));
	for (int i = 0; i < THREADS; i++) {
		(has_threads ? accept_in_new_thread : accept_next)(&theirs[i]);
		greet_talker(&theirs[i]);
	}
	for (int round = 0; round < ROUNDS; round++) {
		if (has_threads)
			run_each(theirs, THREADS, echo);
		else
			echo_all(NULL);
		tell(parent, 0);
	}
	hear(parent);
}

/* Each round has new threads, which use QPs that other threads have created. */
static void talk_to_echo(enum ibv_qp_type type, bool has_threads)
{
	struct process peer;
	uint16_t port;

	qp_type = type;
	peer = spawn(be_the_echo, has_threads);
	port = hear(peer.fd);
	for (int i = 0; i < THREADS; i++) {
		open_at(&ours[i], port);
		add_qp_in_new_thread(&ours[i]);
		ck_assert_int_eq(ours[i].id->qp->qp_type, qp_type);
		post_recv(&ours[i], 0, 1024);
		assert_ok(rdma_connect(ours[i].id, NULL));
		expect(&ours[i], RDMA_CM_EVENT_ESTABLISHED, 0);
		send_text(&ours[i], "hello");
		expect_text(&ours[i], "ready");
	}
	for (int round = 0; round < ROUNDS; round++) {
		run_each(ours, THREADS, talk);
		hear(peer.fd);
	}
	tell(peer.fd, 0);
	join(peer);
}

LOOP_TEST(shards_keep_each_rc_connection_in_order, 2)
{
	talk_to_echo(IBV_QPT_RC, _i);
}

LOOP_TEST(shards_keep_each_uc_connection_in_order, 2)
{
	talk_to_echo(IBV_QPT_UC, _i);
}

static void request_from_new_thread(struct end *end, uint16_t port)
{
	route_to(end, ip("127.0.0.1", port));
	take_first_turn(end->id);
	add_qp_in_new_thread(end);
	post_recv(end, 0, 1024);
	assert_ok(rdma_connect(end->id, NULL));
}

/* The passive end gets an SRQ from one thread, and its CQs from another. */
static void connect_here(struct end *active, struct end *passive)
{
	request_from_new_thread(active, ntohs(rdma_get_src_port(listener.id)));
	expect(&listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	*passive = (struct end){ listener.channel, listener.event.id };
	assert_ok(rdma_create_srq(passive->id, NULL,
				  &(struct ibv_srq_init_attr){ .attr = { DEPTH, 1 } }));
	add_qp_in_new_thread(passive);
	post_recv(passive, 0, 1024);
	assert_ok(rdma_accept(passive->id, NULL));
	expect(active, RDMA_CM_EVENT_ESTABLISHED, 0);
	expect(passive, RDMA_CM_EVENT_ESTABLISHED, 0);
}

TEST(shards_reach_one_another_within_a_process)
{
	pthread_t echoer;

	listen_at(ip("127.0.0.1", 0));
	for (int i = 0; i < THREADS; i++) {
		connect_here(&ours[i], &theirs[i]);
		send_text(&ours[i], "hello");
		greet_talker(&theirs[i]);
		expect_text(&ours[i], "ready");
	}
	start(&echoer, 1, echo_all);
	run_each(ours, THREADS, talk);
	finish(&echoer, 1);
}

/* One connection, whose ends are not in the first shard */

enum { LAST_MESSAGES = 100 }; /* more than are taken from a link at one go */

/* As soon as it learns of the disconnect, it flushes the receives that are left. */
static void expect_last_messages(int parent, uint16_t port)
{
	tell(parent, listen_at(ip("127.0.0.1", 0)));
	take_first_turn(listener.id);
	accept_in_new_thread(&server);
	for (int i = 1; i < LAST_MESSAGES; i++)
		post_recv(&server, 0, 1);
	tell(parent, 0);
	expect(&server, RDMA_CM_EVENT_DISCONNECTED, 0);
	assert_ok(rdma_disconnect(server.id));
	for (int i = 0; i < LAST_MESSAGES; i++)
		completion(server.id->recv_cq, IBV_WC_SUCCESS);
}

static struct process connect_to_child(void)
{
	struct process peer = spawn(expect_last_messages, 0);

	request_from_new_thread(&client, hear(peer.fd));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
	hear(peer.fd);
	return peer;
}

TEST(shards_do_not_let_a_disconnect_overtake_data)
{
	struct process peer = connect_to_child();

	stop(peer);
	for (int i = 0; i < LAST_MESSAGES; i++)
		assert_ok(rdma_post_send(client.id, NULL, "", 1, NULL, IBV_SEND_INLINE));
	assert_ok(rdma_disconnect(client.id));
	assert_ok(kill(peer.pid, SIGCONT));
	join(peer);
}

TEST(shards_give_up_their_links_with_a_dead_peer)
{
	struct process peer = connect_to_child();

	send_text(&client, "");
	ck_assert_int_ge(ledger_holdings().shared_mappings, 2);
	kill_now(peer);
	expect(&client, RDMA_CM_EVENT_DISCONNECTED, 0);
	ck_assert_int_eq(ledger_holdings().shared_mappings, 0);
}

static void connect_pair_across_shards(void)
{
	listen_at(ip("127.0.0.1", 0));
	connect_here(&client, &server);
	send_text(&client, "hello");
	expect_text(&server, "hello");
	send_text(&server, "hello");
	expect_text(&client, "hello");
}

TEST(shards_raise_asynchronous_events)
{
	struct ibv_async_event event;

	connect_pair_across_shards();
	assert_ok(rdma_post_write(server.id, NULL, server.buffer, 8, server.mr, 0,
				  (uintptr_t)client.buffer, client.mr->rkey + 1));
	ck_assert(is_readable(client.id->verbs->async_fd, PATIENCE_MS));
	assert_ok(ibv_get_async_event(client.id->verbs, &event));
	ck_assert_int_eq(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
	completion(server.id->send_cq, IBV_WC_REM_ACCESS_ERR);
}

/* The server's CQ is fed by the shard of its SRQ. */
TEST(shards_tell_the_channel_of_an_armed_cq)
{
	connect_pair_across_shards();
	post_recv(&server, 0, 64);
	assert_ok(ibv_req_notify_cq(server.id->recv_cq, 0));
	assert_ok(rdma_post_send(client.id, NULL, "wake", 5, NULL, IBV_SEND_INLINE));
	ck_assert(is_readable(server.id->recv_cq_channel->fd, PATIENCE_MS));
	expect_text(&server, "wake");
}

/* Only the timer of an RNR NAK sends it again, and nobody polls meanwhile. */
TEST(shards_have_their_timers_run_by_the_loop)
{
	connect_pair_across_shards();
	assert_ok(ibv_req_notify_cq(server.id->recv_cq, 0));
	assert_ok(rdma_post_send(client.id, NULL, "again", 6, NULL, IBV_SEND_INLINE));
	ck_assert(!is_readable(server.id->recv_cq_channel->fd, QUIET_MS));
	post_recv(&server, 0, 64);
	ck_assert(is_readable(server.id->recv_cq_channel->fd, PATIENCE_MS));
}

static atomic_bool is_finished;
static atomic_int registrations;

static void *register_often(void *unused)
{
	while (!is_finished) {
		struct ibv_mr *mr = ibv_reg_mr(ours->id->pd, ours->buffer, 64, ALL_ACCESS);
		struct ibv_mw *mw = ibv_alloc_mw(ours->id->pd, IBV_MW_TYPE_2);

		MUST(mr && mw && !ibv_dereg_mr(mr));
		usleep(100);
		MUST(!ibv_dealloc_mw(mw));
		registrations++;
	}
	return NULL;
}

TEST(shards_carry_on_while_regions_and_windows_come_and_go)
{
	pthread_t threads[2];

	listen_at(ip("127.0.0.1", 0));
	connect_here(ours, theirs);
	send_text(ours, "hello");
	greet_talker(theirs);
	expect_text(ours, "ready");
	start(&threads[0], 1, register_often);
	MUST(!pthread_create(&threads[1], NULL, echo, theirs));
	registrations = 0;
	talk(ours);
	ck_assert_int_gt(registrations, 0);
	is_finished = true;
	finish(threads, 2);
}

TEST(every_completion_vector_works_and_no_other)
{
	struct ibv_context *context;

	listen_at(ip("127.0.0.1", 0));
	context = listener.id->verbs;
	ck_assert_int_gt(context->num_comp_vectors, 1);
	assert_null(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors), EINVAL);
	for (int vector = 0; vector < context->num_comp_vectors; vector++) {
		struct ibv_cq *sending = ibv_create_cq(context, 4, NULL, NULL, 1);
		struct ibv_cq *receiving = ibv_create_cq(context, 4, NULL, NULL, vector);

		client = server = (struct end){ 0 };
		route_to(&client, ip("127.0.0.1", ntohs(rdma_get_src_port(listener.id))));
		assert_ok(rdma_create_qp(client.id, NULL,
					 &(struct ibv_qp_init_attr){ .send_cq = sending,
								     .recv_cq = receiving,
								     .cap = { 1, 1, 1, 1, 16 },
								     .qp_type = IBV_QPT_RC }));
		assert_ok(rdma_connect(client.id, NULL));
		take_request(&server);
		assert_ok(rdma_accept(server.id, NULL));
		expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
		expect(&server, RDMA_CM_EVENT_ESTABLISHED, 0);
		assert_ok(rdma_post_send(client.id, NULL, "hi", 3, NULL,
					 IBV_SEND_INLINE | IBV_SEND_SIGNALED));
		completion(sending, IBV_WC_SUCCESS);
		expect_text(&server, "hi");
	}
}

static void talk_across_shards(int parent, uint16_t port)
{
	connect_pair_across_shards();
}

static void *poll_both(void *unused)
{
	struct ibv_cq *cqs[] = { ours->id->recv_cq, theirs->id->recv_cq };

	for (unsigned turn = 0; !is_finished; turn++)
		MUST(!ibv_poll_cq(cqs[turn % 2], 1, &(struct ibv_wc){ 0 }));
	return NULL;
}

/* The pollers hold and wait for locks at the moment of each fork. */
TEST(a_fork_leaves_both_sides_with_working_shards)
{
	pthread_t pollers[2];

	listen_at(ip("127.0.0.1", 0));
	connect_here(ours, theirs);
	start(pollers, 2, poll_both);
	for (int i = 0; i < 20; i++)
		join(spawn(talk_across_shards, 0));
	is_finished = true;
	finish(pollers, 2);
	exchange(ours, theirs);
}
