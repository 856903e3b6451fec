/* Peers that are killed or stopped at each step, that come and go in thousands, or that fork. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "api/ends.h"
#include "api/process.h"
#include "ledger.h"
#include "threads.h"

/* What a peer has done when it is struck. */
enum step { BEGUN, HEARD, ANSWERED, IN_TRANSFER, STEPS };

static enum step fatal_step;
static int fatal_signal;
static bool peer_connects;

static void reach(enum step step)
{
	if (step == fatal_step)
		assert_ok(raise(fatal_signal));
}

/* More than a link holds, so it is under way for a while. */
static void start_transfer(struct end *end)
{
	assert_ok(rdma_post_send(end->id, NULL, end->buffer, BUFFER_SIZE, end->mr,
				 IBV_SEND_SIGNALED));
}

static void be_struck(int parent, uint16_t port)
{
	struct end *end = peer_connects ? &client : &server;

	if (peer_connects) {
		start_connecting(end, ip("127.0.0.1", port));
	} else {
		tell(parent, listen_at(ip("127.0.0.1", 0)));
		hear(parent);
	}
	reach(BEGUN);
	ck_assert(is_readable((peer_connects ? &client : &listener)->channel->fd, PATIENCE_MS));
	reach(HEARD);
	if (!peer_connects) {
		expect(&listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
		*end = (struct end){ listener.channel, listener.event.id };
		add_qp(end);
		assert_ok(rdma_accept(end->id, NULL));
		reach(ANSWERED);
	}
	expect(end, RDMA_CM_EVENT_ESTABLISHED, 0);
	if (peer_connects)
		reach(ANSWERED);
	post_recv(end, 0, BUFFER_SIZE);
	start_transfer(end);
	reach(IN_TRANSFER);
	hear(parent);
}

/* Driven without waiting, so that its other connection can be tried at any time. */
struct survivor {
	struct end end;
	bool is_connected, is_over;
	int completions, successes;
};

static void take_event(struct survivor *survivor)
{
	struct end *end = &survivor->end;
	struct rdma_cm_event *event;

	assert_ok(rdma_get_cm_event(end->channel, &event));
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		end->id = event->id;
		add_qp(end);
		post_recv(end, 0, BUFFER_SIZE);
		survivor->is_over = rdma_accept(end->id, NULL);
	} else if (event->event == RDMA_CM_EVENT_ESTABLISHED) {
		survivor->is_connected = true;
		start_transfer(end);
	} else {
		/* The last is for an acceptor whose death comes before we have fetched its REP. */
		ck_assert_msg(event->event == RDMA_CM_EVENT_REJECTED ||
				      event->event == RDMA_CM_EVENT_DISCONNECTED ||
				      (event->event == RDMA_CM_EVENT_CONNECT_ERROR &&
				       !survivor->is_connected),
			      "%s", rdma_event_str(event->event));
		survivor->is_over = true;
		rdma_disconnect(end->id);
	}
	assert_ok(rdma_ack_cm_event(event));
}

static void take_step(struct survivor *survivor)
{
	struct ibv_wc wc;

	if (!survivor->is_over && is_readable(survivor->end.channel->fd, 1))
		take_event(survivor);
	if (survivor->is_connected && (ibv_poll_cq(survivor->end.id->send_cq, 1, &wc) ||
				       ibv_poll_cq(survivor->end.id->recv_cq, 1, &wc))) {
		survivor->completions++;
		survivor->successes += !wc.status;
	}
}

static struct process meet(struct survivor *survivor)
{
	static struct end door;
	struct process peer;

	if (peer_connects) {
		open_end(&door, RDMA_PS_TCP);
		assert_ok(rdma_bind_addr(door.id, ip("127.0.0.1", 0)) || rdma_listen(door.id, 0));
		survivor->end.channel = door.channel;
		return spawn(be_struck, ntohs(rdma_get_src_port(door.id)));
	}
	peer = spawn(be_struck, 0);
	start_connecting(&survivor->end, ip("127.0.0.1", hear(peer.fd)));
	post_recv(&survivor->end, 0, BUFFER_SIZE);
	tell(peer.fd, 0);
	return peer;
}

LOOP_TEST(a_peer_is_struck_at_each_step_and_other_connections_carry_on, 4 * STEPS)
{
	static struct survivor survivor;
	struct process peer;

	fatal_step = _i / 4;
	fatal_signal = _i & 1 ? SIGSTOP : SIGKILL;
	peer_connects = _i & 2;
	connect_pair();
	peer = meet(&survivor);
	while (!has_stopped_or_ended(peer))
		take_step(&survivor);
	for (int i = 0; i < 20; i++) {
		take_step(&survivor);
		exchange(&client, &server);
	}
	if (fatal_signal == SIGSTOP) {
		assert_ok(kill(peer.pid, SIGCONT));
		while (survivor.completions < 2)
			take_step(&survivor);
		ck_assert(survivor.successes == 2 && !survivor.is_over);
	}
	kill_now(peer);
	/* A connector may have died before its request was sent. */
	while (survivor.end.id &&
	       (!survivor.is_over || survivor.completions < 2 * survivor.is_connected))
		take_step(&survivor);
	exchange(&client, &server);
}

static void visit(int parent, uint16_t port)
{
	route_to(&client, ip("127.0.0.1", port));
	add_small_qp(client.id);
	assert_ok(rdma_connect(client.id, NULL));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
}

/* It has never used the library, so each of its children starts as a new program would. */
static void send_visitors(int parent, uint16_t unused)
{
	for (;;)
		join(spawn(visit, hear(parent)));
}

static void serve_visitors(struct process source, int count)
{
	while (count--) {
		tell(source.fd, ntohs(rdma_get_src_port(listener.id)));
		expect(&listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
		add_small_qp(listener.event.id);
		assert_ok(rdma_accept(listener.event.id, NULL));
		expect(&listener, RDMA_CM_EVENT_ESTABLISHED, 0);
		expect(&listener, RDMA_CM_EVENT_DISCONNECTED, 0);
		rdma_destroy_ep(listener.event.id);
	}
}

/* Forking under AddressSanitizer takes many times as long. */
#ifdef __SANITIZE_ADDRESS__
enum { VISITORS = 500 };
#else
enum { VISITORS = 10000 };
#endif

TEST(short_lived_clients_leave_a_server_holding_no_more_than_before)
{
	struct process source = spawn(send_visitors, 0);
	struct holdings before;

	listen_at(ip("127.0.0.1", 0));
	serve_visitors(source, 1);
	before = ledger_holdings();
	serve_visitors(source, VISITORS);
	ledger_expect(before);
	kill_now(source);
}

static atomic_bool is_finished;

static void *keep_talking(void *unused)
{
	while (!is_finished)
		exchange(&client, &server);
	return NULL;
}

/* It makes no assertion: the thread that the fork leaves behind may be inside Check. */
static bool can_resolve(void)
{
	struct rdma_cm_id *id = NULL;
	struct sockaddr_in peer = { AF_INET, htons(1), { htonl(INADDR_LOOPBACK) } };

	return !rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) &&
	       !rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, PATIENCE_MS) &&
	       !rdma_destroy_id(id);
}

TEST(forks_under_load_disturb_neither_parent_nor_child)
{
	pthread_t talker;

	connect_pair();
	start(&talker, 1, keep_talking);
	for (int i = 0; i < 200; i++) {
		pid_t pid = fork();

		if (!pid)
			_exit(!can_resolve());
		join((struct process){ pid, -1 });
	}
	is_finished = true;
	finish(&talker, 1);
}
