/* A server that has a message from each of many connections, and whose answers are corked. */
#include <fcntl.h>
#include <sys/syscall.h>

#include "guest/intercept.h"
#include "script.h"
#include "wire/icrc.h"

enum { CONNECTIONS = 12, FIRST_SCRIPT_QPN = 0x20, MOST_ROUNDS = 20 };

static struct connection {
	struct rdma_cm_id *id;
	struct packet request; /* the script's next */
} connections[CONNECTIONS];

static unsigned sending_calls;

static void count_sending_calls(long call)
{
	sending_calls += call == SYS_sendmmsg;
}

static void connect_script(struct connection *connection, unsigned index)
{
	struct mad request = request_for(NEAR), reply;

	request.local_id += index;
	request.qpn = FIRST_SCRIPT_QPN + index;
	request.retry_count = 7;
	request.ack_timeout = 20;
	send_mad(request, -1);
	adopt_request(&server);
	connection->id = server.id;
	add_small_qp(server.id);
	assert_ok(rdma_accept(server.id, NULL));
	do
		reply = receive_mad();
	while (reply.remote_id != request.local_id);
	send_mad((struct mad){ MAD_RTU, .local_id = request.local_id, .remote_id = reply.local_id },
		 -1);
	expect(&server, RDMA_CM_EVENT_ESTABLISHED, 0);
	connection->request = (struct packet){ OP_SEND_ONLY, .dest_qpn = reply.qpn,
					       .psn = reply.starting_psn, .ack_request = true };
}

static void start_server(void)
{
	postpone_keepalive_probes();
	make_scripted_host();
	listen_at(ip(NEAR, PORT));
	for (unsigned i = 0; i < CONNECTIONS; i++)
		connect_script(&connections[i], i);
}

/* Skips a REP, which urcm may have repeated. */
static struct packet next_packet(void)
{
	uint8_t bytes[512];
	struct packet packet;
	struct mad mad;

	do {
		ssize_t size;

		ck_assert(is_readable(far_socket, PATIENCE_MS));
		size = recv(far_socket, bytes, sizeof(bytes), 0);
		ck_assert(size > ICRC_SIZE && packet_decode(&packet, bytes, size - ICRC_SIZE));
	} while (packet.dest_qpn == MAD_QPN && mad_decode(&mad, packet.payload) &&
		 mad.attribute == MAD_REP);
	return packet;
}

/* Wait for a packet with @opcode on each connection. Every answer that comes is acknowledged. */
static void await_on_all(uint8_t opcode)
{
	for (unsigned seen = 0; seen != (1U << CONNECTIONS) - 1;) {
		struct packet packet = next_packet();
		unsigned index = packet.dest_qpn - FIRST_SCRIPT_QPN;

		ck_assert_uint_lt(index, CONNECTIONS);
		if (packet.opcode == OP_SEND_ONLY)
			send_packet(
				&(struct packet){ OP_ACK, .syndrome = AETH_ACK, .psn = packet.psn,
						  .dest_qpn = connections[index].request.dest_qpn },
				"", -1);
		seen |= (unsigned)(packet.opcode == opcode) << index;
	}
}

static void send_requests(void)
{
	for (struct connection *next = connections; next < connections + CONNECTIONS; next++) {
		assert_ok(rdma_post_recvv(next->id, NULL, NULL, 0));
		send_packet(&next->request, "", -1);
		next->request.psn = (next->request.psn + 1) & PSN_MASK;
	}
	await_on_all(OP_ACK);
}

/* Returns how many system calls this thread has made to send @count answers. */
static unsigned answer(unsigned first, unsigned count)
{
	sending_calls = 0;
	intercept_system_calls(count_sending_calls);
	for (unsigned i = first; i < first + count; i++)
		assert_ok(rdma_post_sendv(connections[i].id, NULL, NULL, 0, 0));
	intercept_system_calls(NULL);
	return sending_calls;
}

/* The cork times out in a round in which this thread loses its core. */
TEST(answers_to_many_connections_share_system_calls)
{
	unsigned calls = CONNECTIONS;

	start_server();
	for (int round = 0; round < MOST_ROUNDS && calls != 2; round++) {
		send_requests();
		calls = answer(0, CONNECTIONS);
		await_on_all(OP_SEND_ONLY);
	}
	ck_assert_uint_eq(calls, 2);
}

TEST(a_corked_answer_leaves_without_another_call_and_the_next_is_not_corked)
{
	start_server();
	send_requests();
	ck_assert_uint_eq(answer(0, 1), 0);
	ck_assert_uint_eq(next_packet().dest_qpn, FIRST_SCRIPT_QPN);
	ck_assert_uint_eq(answer(1, 2), 2);
}

static void poll_for_a_while(struct ibv_cq *cq)
{
	for (int i = 0; i < 100; i++)
		ibv_poll_cq(cq, 1, &(struct ibv_wc){ 0 });
}

static void ask_for_an_event(struct ibv_cq *cq)
{
	assert_ok(fcntl(cq->channel->fd, F_SETFL, O_NONBLOCK));
	assert_fails(ibv_get_cq_event(cq->channel, &cq, &(void *){ NULL }), EAGAIN);
}

/* If this thread loses its core, the cork times out, and the loop sends the answer. */
LOOP_TEST(a_thread_that_begins_to_wait_sends_its_corked_answer, 2)
{
	struct ibv_cq *cq;

	start_server();
	cq = ibv_create_cq(server.id->verbs, 1, NULL, ibv_create_comp_channel(server.id->verbs), 0);
	for (int round = 0; round < MOST_ROUNDS; round++) {
		bool was_corked, has_sent;

		/* This ends polling mode, in which nothing is corked. */
		ask_for_an_event(cq);
		send_requests();
		was_corked = answer(0, 1) == 0;
		intercept_system_calls(count_sending_calls);
		(_i ? poll_for_a_while : ask_for_an_event)(cq);
		has_sent = sending_calls;
		if (was_corked && has_sent)
			return;
		answer(1, CONNECTIONS - 1);
		await_on_all(OP_SEND_ONLY);
	}
	ck_abort_msg("the waiting thread never sent the answer");
}

LOOP_TEST(the_end_of_a_connection_does_not_overtake_a_corked_answer, 2)
{
	start_server();
	send_requests();
	ck_assert_uint_eq(answer(0, 1), 0);
	if (_i)
		rdma_destroy_ep(connections[0].id);
	else
		assert_ok(rdma_disconnect(connections[0].id));
	ck_assert_uint_eq(next_packet().dest_qpn, FIRST_SCRIPT_QPN);
}
