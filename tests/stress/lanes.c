/* Threads that move data in lanes of their own, and all that has to cross between those. */
#include <signal.h>
#include <unistd.h>

#include "api/ends.h"
#include "api/process.h"
#include "device/objects.h"
#include "ledger.h"
#include "shm/link.h"
#include "threads.h"

enum {
	THREADS = 3,
	WINDOW = 48, /* of the largest messages, more than a ring holds */
	SLOTS = 2 * WINDOW,
	SLOT_SIZE = 32 << 10,
	MESSAGES = 4000,
	POLLS_TO_CHOOSE = 4096,
};

static struct end ours[THREADS], theirs[THREADS];

static unsigned lane_of(const struct end *end)
{
	return LOCKED((int)seat_find_lane(soft_qp(end->id->qp)));
}

static void *choose_lane(void *argument)
{
	const struct end *end = argument;

	for (int i = 0; i < POLLS_TO_CHOOSE; i++)
		MUST(!ibv_poll_cq(end->id->recv_cq, 1, &(struct ibv_wc){ 0 }));
	return NULL;
}

static void run_each(struct end *ends, int count, void *(*body)(void *end))
{
	pthread_t threads[THREADS];

	for (int i = 0; i < count; i++)
		MUST(!pthread_create(&threads[i], NULL, body, &ends[i]));
	finish(threads, count);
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
		accept_next(&theirs[i]);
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

/* Each round has new threads, so the QPs move while they are busy, and come to share lanes. */
LOOP_TEST(lanes_keep_each_connection_in_order, 4)
{
	struct process peer;
	uint16_t port;

	qp_type = _i / 2 ? IBV_QPT_UC : IBV_QPT_RC;
	peer = spawn(be_the_echo, _i % 2);
	port = hear(peer.fd);
	for (int i = 0; i < THREADS; i++) {
		open_at(&ours[i], port);
		add_qp(&ours[i]);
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
	ck_assert_uint_ge(lane_count, THREADS);
	tell(peer.fd, 0);
	join(peer);
}

/* The passive end gets an SRQ, which has to move with it. */
static void connect_here(struct end *active, struct end *passive)
{
	start_connecting(active, ip("127.0.0.1", ntohs(rdma_get_src_port(listener.id))));
	expect(&listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	*passive = (struct end){ listener.channel, listener.event.id };
	assert_ok(rdma_create_srq(passive->id, NULL,
				  &(struct ibv_srq_init_attr){ .attr = { DEPTH, 1 } }));
	add_qp(passive);
	post_recv(passive, 0, 1024);
	assert_ok(rdma_accept(passive->id, NULL));
	expect(active, RDMA_CM_EVENT_ESTABLISHED, 0);
	expect(passive, RDMA_CM_EVENT_ESTABLISHED, 0);
	post_recv(active, 0, 1024);
	send_text(active, "hello");
	greet_talker(passive);
	expect_text(active, "ready");
}

TEST(lanes_reach_one_another_within_a_process)
{
	pthread_t echoer;

	listen_at(ip("127.0.0.1", 0));
	for (int i = 0; i < THREADS; i++)
		connect_here(&ours[i], &theirs[i]);
	start(&echoer, 1, echo_all);
	run_each(ours, THREADS, talk);
	finish(&echoer, 1);
	ck_assert_uint_ge(lane_count, THREADS + 1);
	for (int i = 0; i < THREADS; i++)
		ck_assert_uint_ne(lane_of(&theirs[i]), LANE_ANY);
}

/* One connection, in a lane other than the first */

static void await_lane(const struct end *end, unsigned lane)
{
	for (int ms = 0; ms < PATIENCE_MS && lane_of(end) != lane; ms++) {
		engine_unlock_lane(seat_lock(soft_qp(end->id->qp)));
		usleep(1000);
	}
	ck_assert_uint_eq(lane_of(end), lane);
}

enum { LAST_WORDS = 100 }; /* more than are taken from a link at one go */

/* It holds the lock while the words and the DREQ come, and then looks at each link once. */
static void expect_last_words(int parent, uint16_t port)
{
	tell(parent, listen_at(ip("127.0.0.1", 0)));
	accept_next(&server);
	for (int i = 1; i < LAST_WORDS; i++)
		post_recv(&server, 0, 1);
	tell(parent, 0);
	hear(parent);
	engine_lock();
	tell(parent, 0);
	hear(parent);
	links_serve();
	ck_assert_uint_eq(soft_qp(server.id->qp)->received_bytes, LAST_WORDS);
	engine_unlock();
	expect(&server, RDMA_CM_EVENT_DISCONNECTED, 0);
}

static struct process connect_in_new_lane(void (*body)(int parent, uint16_t port))
{
	struct process peer = spawn(body, 0);

	connect_to(&client, ip("127.0.0.1", hear(peer.fd)));
	hear(peer.fd);
	LOCKED((int)lane_of_thread());
	run_each(&client, 1, choose_lane);
	await_lane(&client, 1);
	return peer;
}

TEST(lanes_do_not_let_a_disconnect_overtake_data)
{
	struct process peer = connect_in_new_lane(expect_last_words);

	tell(peer.fd, 0);
	hear(peer.fd);
	for (int i = 0; i < LAST_WORDS; i++)
		assert_ok(rdma_post_send(client.id, NULL, "", 1, NULL, IBV_SEND_INLINE));
	assert_ok(rdma_disconnect(client.id));
	tell(peer.fd, 0);
	join(peer);
}

TEST(lanes_are_changed_only_with_nothing_in_transit)
{
	struct process peer = connect_in_new_lane(expect_last_words);

	stop(peer);
	assert_ok(rdma_post_send(client.id, NULL, "", 1, NULL, IBV_SEND_INLINE));
	choose_lane(&client);
	post_recv(&client, 0, 1);
	ck_assert_uint_eq(soft_qp(client.id->qp)->sender.lane, 1);
	assert_ok(kill(peer.pid, SIGCONT));
	await_lane(&client, 0);
	kill_now(peer);
}

TEST(lanes_give_up_their_links_with_a_dead_peer)
{
	struct process peer = connect_in_new_lane(expect_last_words);

	ck_assert_int_ge(ledger_holdings().shared_mappings, 2);
	kill_now(peer);
	expect(&client, RDMA_CM_EVENT_DISCONNECTED, 0);
	ck_assert_int_eq(ledger_holdings().shared_mappings, 0);
}

static void *exchange_often(void *unused)
{
	for (int i = 0; i < POLLS_TO_CHOOSE; i++)
		exchange(&client, &server);
	return NULL;
}

static void connect_pair_in_new_lane(void)
{
	connect_pair();
	LOCKED((int)lane_of_thread());
	run_each(&client, 1, exchange_often);
	ck_assert_uint_eq(lane_of(&client), 1);
	ck_assert_uint_eq(lane_of(&server), 1);
}

TEST(lanes_raise_asynchronous_events)
{
	struct ibv_async_event event;

	connect_pair_in_new_lane();
	assert_ok(rdma_post_write(client.id, NULL, client.buffer, 8, client.mr, 0,
				  (uintptr_t)server.buffer, server.mr->rkey + 1));
	ck_assert(is_readable(server.id->verbs->async_fd, 0));
	assert_ok(ibv_get_async_event(server.id->verbs, &event));
	ck_assert_int_eq(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
	completion(client.id->send_cq, IBV_WC_REM_ACCESS_ERR);
}

TEST(lanes_tell_the_channel_of_an_armed_cq)
{
	connect_pair_in_new_lane();
	post_recv(&server, 0, 64);
	assert_ok(ibv_req_notify_cq(server.id->recv_cq, 0));
	assert_ok(rdma_post_send(client.id, NULL, "wake", 5, NULL, IBV_SEND_INLINE));
	ck_assert(is_readable(server.id->recv_cq_channel->fd, 0));
	expect_text(&server, "wake");
}

TEST(lanes_leave_memory_windows_to_the_engine)
{
	struct ibv_mw *window;

	connect_pair_in_new_lane();
	window = ibv_alloc_mw(client.id->pd, IBV_MW_TYPE_2);
	ck_assert_uint_eq(lane_of(&client), LANE_ANY);
	exchange(&client, &server);
	assert_ok(ibv_dealloc_mw(window));
	ck_assert_uint_eq(lane_of(&client), 1);
}

/* Only the timer of an RNR NAK sends it again, and nobody polls meanwhile. */
TEST(lanes_have_their_timers_run_by_the_loop)
{
	connect_pair_in_new_lane();
	assert_ok(ibv_modify_qp(server.id->qp, &(struct ibv_qp_attr){ .min_rnr_timer = 24 },
				IBV_QP_MIN_RNR_TIMER));
	usleep(QUIET_MS * 1000);
	assert_ok(rdma_post_send(client.id, NULL, "again", 6, NULL, IBV_SEND_INLINE));
	post_recv(&server, 0, 64);
	for (int ms = 0; !soft_cq(server.id->recv_cq)->has_entries; ms++, usleep(1000))
		ck_assert_int_lt(ms, PATIENCE_MS);
}

static void talk_to_self(int parent, uint16_t port)
{
	connect_pair();
	run_each(&client, 1, exchange_often);
	ck_assert_uint_eq(lane_of(&client), 2);
}

TEST(a_fork_leaves_both_sides_with_working_lanes)
{
	connect_pair_in_new_lane();
	join(spawn(talk_to_self, 0));
	exchange(&client, &server);
}

static atomic_bool is_finished;

static void *lock_often(void *unused)
{
	while (!is_finished) {
		engine_lock();
		engine_unlock();
	}
	return NULL;
}

static void lock_each_lane(int parent, uint16_t port)
{
	for (lane_number lane = 0; lane < lane_count; lane++)
		engine_unlock_lane(engine_lock_lane(&lane));
}

/* That thread is not there to take its turn. */
TEST(a_forked_child_does_not_yield_to_a_thread_that_was_waiting)
{
	pthread_t thread;

	connect_pair_in_new_lane();
	start(&thread, 1, lock_often);
	for (int i = 0; i < 100; i++)
		join(spawn(lock_each_lane, 0));
	is_finished = true;
	finish(&thread, 1);
}
