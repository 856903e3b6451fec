/* Having no memory at all, and no ports. */
#include "api/ends.h"
#include "ledger.h"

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
