/* Running out of memory, ports, room for events, and links. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/un.h>

#include "api/ends.h"
#include "api/process.h"
#include "carrier/shm/slot.h"
#include "ledger.h"
#include "runtime/name.h"

TEST(a_disconnect_is_reported_even_when_there_is_no_memory)
{
	connect_pair();
	ledger_starve(true);
	assert_ok(rdma_disconnect(client.id));
	assert_ok(rdma_disconnect(server.id));
	ledger_starve(false);
	expect(&server, RDMA_CM_EVENT_DISCONNECTED, 0);
	expect(&client, RDMA_CM_EVENT_DISCONNECTED, 0);
}

TEST(when_the_ports_run_out_one_that_is_given_back_can_be_had)
{
	static struct rdma_cm_id *ids[1 << 16];
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct sockaddr *any_port = ip("127.0.0.1", 0);
	int count = 0;

	do
		assert_ok(rdma_create_id(channel, &ids[count], NULL, RDMA_PS_TCP));
	while (!rdma_bind_addr(ids[count], any_port) && ++count < COUNT(ids));
	ck_assert_int_eq(errno, EADDRNOTAVAIL);
	ck_assert_int_gt(count, 1000);
	assert_ok(rdma_destroy_id(ids[0]));
	assert_ok(rdma_bind_addr(ids[count], any_port));
}

TEST(so_is_an_event_of_the_device)
{
	struct ibv_async_event event;

	connect_pair();
	ledger_starve(true);
	assert_ok(rdma_post_write(client.id, NULL, client.buffer, 1, client.mr, 0, 0, 0));
	ledger_starve(false);
	completion(client.id->send_cq, IBV_WC_REM_ACCESS_ERR);
	ck_assert(is_readable(server.id->verbs->async_fd, PATIENCE_MS));
	assert_ok(ibv_get_async_event(server.id->verbs, &event));
	ck_assert_int_eq(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
}

TEST(a_program_cannot_write_events_without_end)
{
	int count = 0;

	connect_pair();
	while (!rdma_write_cm_event(server.id, RDMA_CM_EVENT_USER, 0, 0) && count <= 1 << 16)
		count++;
	ck_assert_int_eq(errno, ENOMEM);
	ck_assert_int_eq(count, 1 << 16);
	assert_ok(rdma_disconnect(client.id));
	while (count--)
		expect(&server, RDMA_CM_EVENT_USER, 0);
	expect(&server, RDMA_CM_EVENT_DISCONNECTED, 0);
}

enum { MAX_SOCKETS = 8192 };

static void serve_twice(int parent, uint16_t unused)
{
	tell(parent, listen_at(ip("127.0.0.1", 0)));
	for (int i = 0; i < 2; i++) {
		accept_next(&server);
		expect_text(&server, "hello");
	}
}

static int call_peer_of(struct ibv_qp *qp)
{
	struct sockaddr_un name = { AF_UNIX };
	struct ibv_qp_attr attr;
	int length, fd = socket(AF_UNIX, SOCK_STREAM, 0);

	assert_ok(ibv_query_qp(qp, &attr, 0, &(struct ibv_qp_init_attr){ 0 }));
	length = snprintf(name.sun_path + 1, 32, NAME_PREFIX "process/%u",
			  slot_of_qpn(attr.dest_qp_num));
	assert_ok(connect(fd, &name, offsetof(struct sockaddr_un, sun_path) + 1 + length));
	return fd;
}

static void visit(int parent, uint16_t port)
{
	connect_to(&client, ip("127.0.0.1", port));
	send_text(&client, "hello");
}

/* The server has a socket to us already. */
TEST(a_socket_beyond_the_limit_is_hung_up_and_the_others_carry_on)
{
	static int calls[MAX_SOCKETS];
	struct process serving;
	struct rlimit limit;
	uint16_t port;

	assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
	if (limit.rlim_max < MAX_SOCKETS + 100) {
		puts("skipped: the limit on sockets, since that on descriptors is lower");
		return;
	}
	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ MAX_SOCKETS + 100, limit.rlim_max }));
	serving = spawn(serve_twice, 0);
	port = hear(serving.fd);
	connect_to(&client, ip("127.0.0.1", port));
	for (int i = 0; i < COUNT(calls); i++)
		calls[i] = call_peer_of(client.id->qp);
	ck_assert(is_readable(calls[COUNT(calls) - 1], PATIENCE_MS));
	ck_assert(!is_readable(calls[COUNT(calls) - 2], 0));
	send_text(&client, "hello");

	for (int i = 0; i < COUNT(calls); i++)
		assert_ok(shutdown(calls[i], SHUT_WR));
	ck_assert(is_readable(calls[0], PATIENCE_MS));
	join(spawn(visit, port));
	join(serving);
}
