/* Groups, in a namespace. What Linux does with one process and IPv4 is in contract/multicast.c. */
#include <unistd.h>

#include "ends.h"
#include "process.h"

static const struct {
	const char *host, *group;
} places[] = { { "10.77.0.2", "239.1.2.3" },
	       { "fd77::2", "ff05::77" },
	       { "fe80::2%eth0", "ff02::77" },
	       { "127.0.0.1", "239.1.2.3" } };

static void join_group(struct end *end, int place)
{
	if (!end->id) {
		open_end(end, RDMA_PS_UDP);
		assert_ok(rdma_bind_addr(end->id, ip(places[place].host, 0)));
		add_qp(end);
	}
	assert_ok(rdma_join_multicast(end->id, ip(places[place].group, 0), NULL));
	expect(end, RDMA_CM_EVENT_MULTICAST_JOIN, 0);
	post_recv(end, 0, 1024);
}

static void send_to_group(struct end *end)
{
	struct rdma_ud_param *to = &end->event.param.ud;
	struct ibv_ah *ah = ibv_create_ah(end->id->pd, &to->ah_attr);

	assert_ok(rdma_post_ud_send(end->id, NULL, "all", 4, NULL,
				    IBV_SEND_INLINE | IBV_SEND_SIGNALED, ah, to->qp_num));
	completion(end->id->send_cq, IBV_WC_SUCCESS);
	assert_ok(ibv_destroy_ah(ah));
}

static void expect_message(struct end *end)
{
	completion(end->id->recv_cq, IBV_WC_SUCCESS);
	ck_assert_str_eq((char *)end->buffer + 40, "all");
}

static void expect_silence(struct end *end)
{
	usleep(QUIET_MS * 1000);
	ck_assert_int_eq(ibv_poll_cq(end->id->recv_cq, 1, &(struct ibv_wc){ 0 }), 0);
}

static void be_member(int parent, uint16_t place)
{
	join_group(&server, place);
	tell(parent, 0);
	expect_message(&server);
}

LOOP_TEST(every_member_process_gets_one_copy, COUNT(places))
{
	struct process members[] = { spawn(be_member, _i), spawn(be_member, _i) };

	join_group(&client, _i);
	post_recv(&client, 1024, 1024);
	hear(members[0].fd);
	hear(members[1].fd);
	send_to_group(&client);
	join(members[0]);
	join(members[1]);
	expect_message(&client);
	expect_silence(&client);
}
END_TEST

TEST(the_host_leaves_a_group_with_its_last_member)
{
	join_group(&client, 0);
	join_group(&server, 0);
	assert_ok(rdma_leave_multicast(client.id, ip(places[0].group, 0)));
	run("ip maddr show eth0 | grep -q 239.1.2.3");
	close_id(&server);
	run("! ip maddr | grep -q 239.1.2.3");
	run("! ss -Hul | grep -q 4791");
}
END_TEST

static void do_nothing(int parent, uint16_t port)
{
}

TEST(a_forked_child_does_not_leave_its_parents_groups)
{
	join_group(&client, 0);
	join(spawn(do_nothing, 0));
	send_to_group(&client);
	expect_message(&client);
}
END_TEST

TEST(a_qp_may_refuse_its_own_messages)
{
	struct ibv_qp_init_attr_ex init = { .cap = { 4, 4, 1, 1, 8 },
					    .qp_type = IBV_QPT_UD,
					    .comp_mask = IBV_QP_INIT_ATTR_CREATE_FLAGS,
					    .create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB };

	join_group(&server, 0);
	join_group(&client, 0);
	rdma_destroy_qp(client.id);
	assert_ok(rdma_create_qp_ex(client.id, &init));
	join_group(&client, 0);
	send_to_group(&client);
	expect_message(&server);
	expect_silence(&client);
}
END_TEST

TEST(a_synchronous_id_joins_and_leaves)
{
	assert_ok(rdma_create_id(NULL, &client.id, NULL, RDMA_PS_UDP));
	assert_ok(rdma_bind_addr(client.id, ip(places[0].host, 0)));
	assert_fails(rdma_join_multicast(client.id, ip(places[1].group, 0), NULL), EINVAL);
	assert_ok(rdma_join_multicast(client.id, ip(places[0].group, 0), &client));
	ck_assert_ptr_eq(client.id->event->param.ud.private_data, &client);
	assert_ok(rdma_leave_multicast(client.id, ip(places[0].group, 0)));
}
END_TEST
