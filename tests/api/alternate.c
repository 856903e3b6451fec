/* Path migration by verbs alone, between two QPs of this process. */
#include "pair.h"

static int set_state(struct ibv_qp *qp, enum ibv_mig_state state)
{
	return ibv_modify_qp(qp, &(struct ibv_qp_attr){ .path_mig_state = state },
			     IBV_QP_PATH_MIG_STATE);
}

static struct ibv_qp_attr query(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_ok(ibv_query_qp(qp, &attr, IBV_QP_PATH_MIG_STATE | IBV_QP_ALT_PATH, &init));
	return attr;
}

/* The alternate path has the primary's addresses, and is told apart by its traffic class. */
static int load(struct ibv_qp *qp, bool has_grh)
{
	struct ibv_qp_attr attr = query(qp);

	attr.alt_ah_attr = attr.ah_attr;
	attr.alt_ah_attr.is_global = has_grh;
	attr.alt_ah_attr.grh.traffic_class = attr.ah_attr.grh.traffic_class + 8;
	attr.alt_port_num = 1;
	attr.alt_timeout = 17;
	attr.path_mig_state = IBV_MIG_REARM;
	return ibv_modify_qp(qp, &attr, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
}

static void expect_migration(struct node *node, uint8_t traffic_class)
{
	struct ibv_qp_attr attr;

	ck_assert_ptr_eq(expect_async(node->context, IBV_EVENT_PATH_MIG).element.qp, node->qp);
	attr = query(node->qp);
	ck_assert_int_eq(attr.path_mig_state, IBV_MIG_MIGRATED);
	ck_assert_uint_eq(attr.ah_attr.grh.traffic_class, traffic_class);
	ck_assert_uint_eq(attr.timeout, 17);
}

TEST(both_qps_migrate_on_request_and_can_be_armed_again)
{
	make_pair(IBV_QPT_RC);
	for (int round = 1; round <= 2; round++) {
		assert_ok(load(near.qp, true));
		assert_ok(load(far.qp, true));
		perform(&near, request(IBV_WR_RDMA_WRITE, 8), IBV_WC_SUCCESS);
		ck_assert_int_eq(query(near.qp).path_mig_state, IBV_MIG_ARMED);
		assert_ok(set_state(near.qp, IBV_MIG_MIGRATED));
		perform(&near, request(IBV_WR_RDMA_WRITE, 8), IBV_WC_SUCCESS);
		expect_migration(&near, 8 * round);
		expect_migration(&far, 8 * round);
	}
}

TEST(a_qp_is_not_armed_without_a_valid_alternate_path)
{
	make_pair(IBV_QPT_RC);
	ck_assert_int_eq(set_state(near.qp, IBV_MIG_REARM), EINVAL);
	ck_assert_int_eq(load(near.qp, false), EINVAL);
	ck_assert_int_eq(query(near.qp).path_mig_state, IBV_MIG_MIGRATED);
}
