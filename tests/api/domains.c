/* Thread and parent domains, null regions, device memory, and when a local key is checked. */
#include "pair.h"

enum { DEVICE_MEMORY_SIZE = 128 << 10 };

TEST(a_parent_domain_shares_its_pds_regions_and_holds_its_parts)
{
	struct ibv_parent_domain_init_attr attr = { 0 };

	open_node(&near);
	attr.pd = near.pd;
	attr.td = ibv_alloc_td(near.context, &(struct ibv_td_init_attr){ 0 });
	ck_assert_ptr_nonnull(attr.td);
	near.pd = ibv_alloc_parent_domain(near.context, &attr);
	ck_assert_ptr_nonnull(near.pd);
	make_pair(IBV_QPT_RC);
	perform(&near, request(IBV_WR_RDMA_WRITE, 8), IBV_WC_SUCCESS);
	ck_assert_mem_eq(far.memory, near.memory, 8);

	ck_assert_int_eq(ibv_dealloc_pd(near.pd), EBUSY);
	assert_ok(ibv_destroy_qp(near.qp));
	assert_ok(ibv_dereg_mr(near.mr));
	ck_assert_int_eq(ibv_dealloc_pd(attr.pd), EBUSY);
	ck_assert_int_eq(ibv_dealloc_td(attr.td), EBUSY);
	assert_ok(ibv_dealloc_pd(near.pd));
	assert_ok(ibv_dealloc_td(attr.td));
	assert_ok(ibv_dealloc_pd(attr.pd));
}

TEST(a_region_outlives_its_parent_domain)
{
	struct ibv_pd *parent;
	struct ibv_mr *mr;

	open_node(&near);
	parent = ibv_alloc_parent_domain(near.context,
					 &(struct ibv_parent_domain_init_attr){ near.pd });
	mr = ibv_reg_mr(parent, near.memory, 8, 0);
	assert_ok(ibv_dealloc_pd(parent));
	assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, near.memory, 16, 0));
	assert_ok(ibv_dereg_mr(mr));
}

TEST(a_parent_domain_needs_a_pd_of_its_context)
{
	open_node(&near);
	open_node(&far);
	assert_null(
		ibv_alloc_parent_domain(near.context, &(struct ibv_parent_domain_init_attr){ 0 }),
		EINVAL);
	assert_null(ibv_alloc_parent_domain(near.context,
					    &(struct ibv_parent_domain_init_attr){ far.pd }),
		    EINVAL);
}

static struct ibv_send_wr *request_with(enum ibv_wr_opcode opcode, uint32_t lkey)
{
	struct ibv_send_wr *wr = request(opcode, 8);

	wr->sg_list->lkey = lkey;
	return wr;
}

TEST(a_null_region_discards_what_arrives_and_gives_zeros)
{
	struct ibv_mr *null;

	make_pair(IBV_QPT_RC);
	null = ibv_alloc_null_mr(near.pd);
	ck_assert_ptr_nonnull(null);
	memcpy(near.memory, "near", sizeof("near"));
	memcpy(far.memory, "far", sizeof("far"));
	perform(&near, request_with(IBV_WR_RDMA_READ, null->lkey), IBV_WC_SUCCESS);
	ck_assert_str_eq((char *)near.memory, "near");
	perform(&near, request_with(IBV_WR_RDMA_WRITE, null->lkey), IBV_WC_SUCCESS);
	ck_assert_mem_eq(far.memory, (uint8_t[8]){ 0 }, 8);
	assert_ok(ibv_dereg_mr(null));
}

TEST(a_null_region_gives_a_peer_no_access)
{
	struct ibv_send_wr *wr;
	struct ibv_mr *null;

	make_pair(IBV_QPT_RC);
	null = ibv_alloc_null_mr(far.pd);
	wr = request(IBV_WR_RDMA_READ, 8);
	wr->wr.rdma.rkey = null->lkey;
	perform(&near, wr, IBV_WC_REM_ACCESS_ERR);
	assert_ok(ibv_dereg_mr(null));
}

static struct ibv_dm *allocate(size_t length)
{
	return ibv_alloc_dm(far.context, &(struct ibv_alloc_dm_attr){ length });
}

TEST(device_memory_is_reached_by_copies_and_by_offsets_in_a_region)
{
	struct ibv_send_wr *wr;
	struct ibv_dm *dm;
	struct ibv_mr *mr;
	uint8_t copy[8];

	make_pair(IBV_QPT_RC);
	dm = allocate(256);
	ck_assert_ptr_nonnull(dm);
	assert_null(ibv_reg_dm_mr(far.pd, dm, 64, 16, ALL_ACCESS), EINVAL);
	assert_null(ibv_reg_dm_mr(far.pd, dm, 252, 8, IBV_ACCESS_ZERO_BASED), EINVAL);
	mr = ibv_reg_dm_mr(far.pd, dm, 64, 16, ALL_ACCESS | IBV_ACCESS_ZERO_BASED);
	ck_assert_ptr_nonnull(mr);

	wr = request(IBV_WR_RDMA_WRITE, 8);
	wr->wr.rdma.remote_addr = 8;
	wr->wr.rdma.rkey = mr->rkey;
	perform(&near, wr, IBV_WC_SUCCESS);
	assert_ok(ibv_memcpy_from_dm(copy, dm, 72, sizeof(copy)));
	ck_assert_mem_eq(copy, near.memory, sizeof(copy));
	assert_ok(ibv_memcpy_to_dm(dm, 72, "changed", 8));
	wr->opcode = IBV_WR_RDMA_READ;
	perform(&near, wr, IBV_WC_SUCCESS);
	ck_assert_str_eq((char *)near.memory, "changed");

	ck_assert_int_eq(ibv_memcpy_to_dm(dm, 252, copy, sizeof(copy)), EFAULT);
	ck_assert_int_eq(ibv_memcpy_to_dm(dm, 2, copy, 4), EINVAL);
	ck_assert_int_eq(ibv_memcpy_from_dm(copy, dm, 4, 2), EINVAL);
	ck_assert_int_eq(ibv_free_dm(dm), EBUSY);
	assert_ok(ibv_dereg_mr(mr));
	assert_ok(ibv_free_dm(dm));
}

TEST(device_memory_runs_out_and_comes_back)
{
	struct ibv_device_attr_ex attr;

	open_node(&far);
	assert_ok(ibv_query_device_ex(far.context, NULL, &attr));
	ck_assert_uint_eq(attr.max_dm_size, DEVICE_MEMORY_SIZE);
	for (int i = 0; i < 2; i++) {
		struct ibv_dm *all = allocate(DEVICE_MEMORY_SIZE);

		ck_assert_ptr_nonnull(all);
		assert_null(allocate(1), ENOMEM);
		assert_ok(ibv_free_dm(all));
	}
}

TEST(an_atomic_with_a_bad_local_key_is_executed_before_it_fails)
{
	make_pair(IBV_QPT_RC);
	perform(&near, request_with(IBV_WR_ATOMIC_FETCH_AND_ADD, ~near.mr->lkey),
		IBV_WC_LOC_PROT_ERR);
	ck_assert_uint_eq(*(uint64_t *)far.memory, 1);
}

LOOP_TEST(a_reads_local_key_is_checked_only_when_its_data_arrives, 2)
{
	struct ibv_send_wr *wr;

	make_pair(IBV_QPT_RC);
	wr = request_with(IBV_WR_RDMA_READ, ~near.mr->lkey);
	wr->wr.rdma.rkey ^= _i;
	perform(&near, wr, _i ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_PROT_ERR);
}
