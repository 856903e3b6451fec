/* Atomic writes and flushes, and what the device says of its atomics and its speed. */
#include "compat/newer_verbs.h"
#include "pair.h"

enum { OPERATIONS = QP_EX_WITH_FLUSH | QP_EX_WITH_ATOMIC_WRITE };

static struct ibv_qp_ex *qp;

static void connect_with(int far_access)
{
	create_qp(&near, IBV_QPT_RC, OPERATIONS);
	make_pair(IBV_QPT_RC);
	far.mr = ibv_reg_mr(far.pd, far.memory, MEMORY_SIZE, IBV_ACCESS_LOCAL_WRITE | far_access);
	qp = ibv_qp_to_qp_ex(near.qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
}

static struct ibv_wc write_atomically(size_t offset, enum ibv_wc_status status)
{
	char data[] = "12345678";

	ibv_wr_start(qp);
	((struct qp_ex *)qp)
		->wr_atomic_write(qp, far.mr->rkey, (uintptr_t)far.memory + offset, data);
	memset(data, 0, sizeof(data));
	assert_ok(ibv_wr_complete(qp));
	return completion(near.cq, status);
}

static int post_flush(size_t length, uint8_t placement, uint8_t selectivity)
{
	ibv_wr_start(qp);
	((struct qp_ex *)qp)
		->wr_flush(qp, far.mr->rkey, (uintptr_t)far.memory, length, placement, selectivity);
	return ibv_wr_complete(qp);
}

TEST(an_atomic_write_stores_eight_aligned_bytes)
{
	connect_with(IBV_ACCESS_REMOTE_WRITE);
	ck_assert_int_eq(write_atomically(8, IBV_WC_SUCCESS).opcode, WC_ATOMIC_WRITE);
	ck_assert_mem_eq(far.memory + 7, "\00012345678", 10);
	perform(&near, request(WR_ATOMIC_WRITE, 8), IBV_WC_SUCCESS);
	ck_assert_mem_eq(far.memory, near.memory, 8);
	ck_assert_int_eq(
		ibv_post_send(near.qp, request(WR_ATOMIC_WRITE, 16), &(struct ibv_send_wr *){ 0 }),
		EINVAL);
	write_atomically(20, IBV_WC_REM_INV_REQ_ERR);
	ck_assert_uint_eq(far.memory[20], 0);
}
END_TEST

TEST(an_atomic_write_needs_the_right_to_write)
{
	connect_with(IBV_ACCESS_REMOTE_ATOMIC);
	write_atomically(0, IBV_WC_REM_ACCESS_ERR);
	ck_assert_uint_eq(far.memory[0], 0);
}
END_TEST

static const struct {
	int access;
	size_t length;
	uint8_t placement, selectivity;
	enum ibv_wc_status status;
} flushes[] = {
	{ ACCESS_FLUSH_GLOBAL, MEMORY_SIZE, FLUSH_GLOBAL, FLUSH_RANGE, IBV_WC_SUCCESS },
	{ ACCESS_FLUSH_GLOBAL, SIZE_MAX, FLUSH_GLOBAL, FLUSH_MR, IBV_WC_SUCCESS },
	{ ACCESS_FLUSH_GLOBAL, MEMORY_SIZE + 1, FLUSH_GLOBAL, FLUSH_RANGE, IBV_WC_REM_ACCESS_ERR },
	{ ACCESS_FLUSH_GLOBAL, 8, FLUSH_PERSISTENT, FLUSH_RANGE, IBV_WC_REM_ACCESS_ERR },
	{ ALL_ACCESS, 0, FLUSH_GLOBAL, FLUSH_MR, IBV_WC_REM_ACCESS_ERR },
};

LOOP_TEST(a_flush_needs_a_region_that_allows_its_placement_and_covers_its_range, COUNT(flushes))
{
	connect_with(flushes[_i].access);
	assert_ok(post_flush(flushes[_i].length, flushes[_i].placement, flushes[_i].selectivity));
	ck_assert_int_eq(completion(near.cq, flushes[_i].status).opcode, WC_FLUSH);
}
END_TEST

TEST(a_flush_that_makes_no_sense_is_not_posted)
{
	connect_with(ACCESS_FLUSH_GLOBAL);
	ck_assert_int_eq(post_flush(8, 0, FLUSH_RANGE), EINVAL);
	ck_assert_int_eq(post_flush(8, 4, FLUSH_RANGE), EINVAL);
	ck_assert_int_eq(post_flush(8, FLUSH_GLOBAL, 2), EINVAL);
	ck_assert_int_eq(ibv_post_send(near.qp, request(WR_FLUSH, 8), &(struct ibv_send_wr *){ 0 }),
			 EINVAL);
}
END_TEST

TEST(the_device_offers_atomics_and_flushes_but_not_persistence)
{
	struct ibv_device_attr_ex attr;

	open_node(&far);
	assert_ok(ibv_query_device_ex(far.context, NULL, &attr));
	ck_assert_int_eq(attr.orig_attr.atomic_cap, IBV_ATOMIC_HCA);
	ck_assert_uint_eq(attr.device_cap_flags_ex >> 38, 5);
	assert_null(ibv_reg_mr(far.pd, far.memory, 8, ACCESS_FLUSH_PERSISTENT), EINVAL);
}
END_TEST

TEST(the_port_speed_is_that_of_its_width_and_lane_speed)
{
	struct ibv_port_attr port;
	uint64_t speed;

	open_node(&far);
	assert_ok(ibv_query_port(far.context, 1, &port));
	ck_assert(port.active_width == 2 && port.active_speed == 32); /* 4X EDR */
	assert_ok(verbs_query_port_speed(far.context, 1, &speed));
	ck_assert_uint_eq(speed, 1000);
	ck_assert_int_eq(verbs_query_port_speed(far.context, 2, &speed), EINVAL);
}
END_TEST
