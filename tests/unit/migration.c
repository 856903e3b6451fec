/* Automatic path migration, between two QPs that a program has set up without the CM. */
#include "transport/migration.h"

#include "harness.h"
#include "rc_sim.h"

enum { SIZE = 5 * SIM_SEGMENT, MIGRATED = 1 << IBV_EVENT_PATH_MIG };

/* The retries of rc_sim's QPs: 8 x 4.096 us x 2^20. */
enum { RETRIES_MS = 34360 };

static struct path path_of(const struct rc_node *node, uint8_t which)
{
	return (struct path){ .local.raw = { 0xfd, which, node == &a },
			      .remote.raw = { 0xfd, which, node != &a } };
}

static int modify(struct rc_node *node, enum ibv_mig_state state, int mask)
{
	struct ibv_qp_attr attr = { .path_mig_state = state, .alt_port_num = 1, .alt_timeout = 20 };
	int err = qp_check_modify(&node->qp, &attr, mask | IBV_QP_PATH_MIG_STATE);

	if (!err)
		qp_modify(&node->qp, &attr, mask | IBV_QP_PATH_MIG_STATE);
	return err;
}

static void load(struct rc_node *node, uint8_t which)
{
	node->qp.alternate.path = path_of(node, which);
	node->qp.alternate.cwnd = node->qp.cwnd;
	ck_assert_int_eq(modify(node, IBV_MIG_REARM, IBV_QP_ALT_PATH), 0);
}

static void write_for(uint64_t limit_ms)
{
	rc_sim_post(rc_sim_request(IBV_WR_RDMA_WRITE, 0, SIZE));
	rc_sim_run(limit_ms);
}

static void connect_on_path_0(void)
{
	rc_sim_connect();
	a.qp.path = path_of(&a, 0);
	b.qp.path = path_of(&b, 0);
}

static void connect_armed(uint8_t path_of_b)
{
	connect_on_path_0();
	load(&a, 1);
	load(&b, path_of_b);
	write_for(1000);
	a.send_count = 0;
}

static void assert_on_path_1(const struct rc_node *node)
{
	ck_assert_int_eq(node->qp.attr.path_mig_state, IBV_MIG_MIGRATED);
	ck_assert_uint_eq(node->qp.path.remote.raw[1], 1);
	ck_assert_uint_eq(node->events, MIGRATED);
}

TEST(a_qp_is_armed_only_once_its_peer_has_an_alternate_path_too)
{
	connect_on_path_0();
	ck_assert_int_eq(modify(&a, IBV_MIG_REARM, 0), -EINVAL);
	load(&a, 1);
	write_for(1000);
	ck_assert_int_eq(a.qp.attr.path_mig_state, IBV_MIG_REARM);
	ck_assert_int_eq(b.qp.attr.path_mig_state, IBV_MIG_MIGRATED);
	load(&b, 1);
	write_for(1000);
	ck_assert_int_eq(a.qp.attr.path_mig_state, IBV_MIG_ARMED);
	ck_assert_int_eq(b.qp.attr.path_mig_state, IBV_MIG_ARMED);
	ck_assert_uint_eq(a.events | b.events, 0);
}

LOOP_TEST(the_peer_follows_a_migration_on_request, 2)
{
	network.is_unreliable = _i;
	connect_armed(1);
	/* A UC QP gets no ACK that could arm it. */
	if (network.is_unreliable)
		ck_assert_int_eq(modify(&a, IBV_MIG_ARMED, 0), 0);
	network.cut_paths = 1 << 0;
	ck_assert_int_eq(modify(&a, IBV_MIG_MIGRATED, 0), 0);
	memset(a.memory, 7, SIZE);
	write_for(0);
	assert_on_path_1(&a);
	assert_on_path_1(&b);
	ck_assert(a.send_count == 1 && a.sends[0].status == IBV_WC_SUCCESS);
	ck_assert_mem_eq(b.memory, a.memory, SIZE);
}

TEST(a_qp_migrates_when_its_retries_run_out)
{
	connect_armed(1);
	network.cut_paths = 1 << 0;
	write_for(RETRIES_MS - 1000);
	ck_assert_uint_eq(a.events, 0);
	rc_sim_run(2000);
	assert_on_path_1(&a);
	assert_on_path_1(&b);
	ck_assert(a.send_count == 1 && a.sends[0].status == IBV_WC_SUCCESS);
}

TEST(the_alternate_path_gets_all_of_the_retries_and_no_more)
{
	connect_armed(1);
	network.cut_paths = 1 << 0 | 1 << 1;
	write_for(2 * RETRIES_MS - 1000);
	ck_assert(a.events == MIGRATED && a.send_count == 0);
	rc_sim_run(2000);
	ck_assert(a.send_count == 1 && a.sends[0].status == IBV_WC_RETRY_EXC_ERR);
}

TEST(a_qp_that_is_always_armed_again_still_gives_up)
{
	connect_armed(1);
	a.qp.alternate.patience_ns = 200 * NS_PER_MS;
	network.cut_paths = 1 << 0 | 1 << 1;
	write_for(500);
	ck_assert_uint_eq(a.events, MIGRATED);
	for (int round = 0; round < 2 * RETRIES_MS / 500 && !a.send_count; round++) {
		ck_assert_int_eq(modify(&a, IBV_MIG_ARMED, 0), 0);
		rc_sim_run(500);
	}
	ck_assert(a.send_count == 1 && a.sends[0].status == IBV_WC_RETRY_EXC_ERR);
}

TEST(a_request_to_migrate_to_another_path_is_refused_with_one_event)
{
	connect_armed(2);
	ck_assert_int_eq(modify(&a, IBV_MIG_MIGRATED, 0), 0);
	write_for(0);
	ck_assert_uint_eq(b.events, 1 << IBV_EVENT_PATH_MIG_ERR);
	b.events = 0;
	rc_sim_run(RETRIES_MS + 1000);
	ck_assert(b.events == 0 && b.qp.attr.path_mig_state == IBV_MIG_ARMED);
	ck_assert(a.send_count == 1 && a.sends[0].status == IBV_WC_RETRY_EXC_ERR);
}
