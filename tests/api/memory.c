/* Memory windows, registering again, and on-demand paging. */
#include <sys/mman.h>
#include <unistd.h>

#include "pair.h"

enum { WINDOW_OFFSET = 4096, WINDOW_SIZE = 100 };

static struct ibv_mw *window;

static struct ibv_mw_bind_info part_of_far(unsigned access)
{
	return (struct ibv_mw_bind_info){ far.mr, (uintptr_t)far.memory + WINDOW_OFFSET,
					  WINDOW_SIZE, access };
}

/* Returns the new key. */
static uint32_t bind_window(enum ibv_mw_type type, struct ibv_mw_bind_info info,
			    enum ibv_wc_status status)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED };

	if (!window)
		window = ibv_alloc_mw(far.pd, type);
	wr.bind_mw.mw = window;
	wr.bind_mw.rkey = ibv_inc_rkey(window->rkey);
	wr.bind_mw.bind_info = info;
	if (type == IBV_MW_TYPE_1)
		assert_ok(ibv_bind_mw(far.qp, window,
				      &(struct ibv_mw_bind){ 0, IBV_SEND_SIGNALED, info }));
	else
		post(&far, &wr);
	ck_assert_int_eq(completion(far.cq, status).opcode, IBV_WC_BIND_MW);
	return wr.bind_mw.rkey;
}

static void reach(enum ibv_wr_opcode opcode, uint32_t key, uint64_t address, uint32_t length,
		  enum ibv_wc_status status)
{
	struct ibv_send_wr *wr = request(opcode, length);

	wr->wr.rdma.remote_addr = address;
	wr->wr.rdma.rkey = key;
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr->wr.atomic.rkey = key;
	perform(&near, wr, status);
}

static void write_window(uint32_t key, enum ibv_wc_status status)
{
	reach(IBV_WR_RDMA_WRITE, key, (uintptr_t)far.memory + WINDOW_OFFSET, WINDOW_SIZE, status);
}

static uint32_t bound_pair(enum ibv_mw_type type)
{
	make_pair(IBV_QPT_RC);
	return bind_window(type, part_of_far(IBV_ACCESS_REMOTE_WRITE), IBV_WC_SUCCESS);
}

LOOP_TEST(a_window_grants_its_range_its_rights_and_its_key_only, 8)
{
	uint32_t key = bound_pair(IBV_MW_TYPE_1 + _i % 2);
	uint64_t start = (uintptr_t)far.memory + WINDOW_OFFSET;
	int fault = _i / 2;

	write_window(key, IBV_WC_SUCCESS);
	ck_assert_mem_eq(far.memory + WINDOW_OFFSET, near.memory, WINDOW_SIZE);
	reach(fault == 0 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, key ^ (fault == 1),
	      start - (fault == 2), WINDOW_SIZE + (fault == 3), IBV_WC_REM_ACCESS_ERR);
	ck_assert_uint_eq(far.memory[WINDOW_OFFSET - 1] | far.memory[WINDOW_OFFSET + WINDOW_SIZE],
			  0);
}
END_TEST

TEST(a_window_has_no_local_key)
{
	struct ibv_sge sge = { 0, 1, bound_pair(IBV_MW_TYPE_1) };

	sge.addr = (uintptr_t)far.memory + WINDOW_OFFSET;
	perform(&far, &(struct ibv_send_wr){ .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND },
		IBV_WC_LOC_PROT_ERR);
}
END_TEST

LOOP_TEST(a_window_of_type_2_is_for_the_qp_that_bound_it, 2)
{
	uint32_t key = bound_pair(IBV_MW_TYPE_1 + _i);

	near.qp = far.qp = NULL;
	make_pair(IBV_QPT_RC);
	write_window(key, _i ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
}
END_TEST

TEST(a_window_may_count_from_zero)
{
	make_pair(IBV_QPT_RC);
	reach(IBV_WR_RDMA_WRITE,
	      bind_window(IBV_MW_TYPE_2,
			  part_of_far(IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED),
			  IBV_WC_SUCCESS),
	      0, 8, IBV_WC_SUCCESS);
	ck_assert_mem_eq(far.memory + WINDOW_OFFSET, near.memory, 8);
}
END_TEST

LOOP_TEST(a_binding_that_breaks_a_rule_fails, 4)
{
	static const unsigned region_access[] = { ALL_ACCESS, IBV_ACCESS_MW_BIND };
	struct ibv_mw_bind_info info;

	make_pair(IBV_QPT_RC);
	if (_i < 2)
		far.mr = ibv_reg_mr(far.pd, far.memory, MEMORY_SIZE, region_access[_i]);
	info = part_of_far(IBV_ACCESS_REMOTE_WRITE);
	if (_i == 2)
		info.length = MEMORY_SIZE;
	if (_i == 3)
		bind_window(IBV_MW_TYPE_2, info, IBV_WC_SUCCESS);
	bind_window(IBV_MW_TYPE_2, info, IBV_WC_MW_BIND_ERR);
	ck_assert_int_eq(qp_state(far.qp), IBV_QPS_ERR);
}
END_TEST

TEST(a_region_with_a_window_stays)
{
	bound_pair(IBV_MW_TYPE_1);
	ck_assert_int_eq(ibv_dereg_mr(far.mr), EBUSY);
	assert_fails(ibv_rereg_mr(far.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0), EBUSY);
	assert_ok(ibv_dealloc_mw(window));
	assert_ok(ibv_dereg_mr(far.mr));
}
END_TEST

LOOP_TEST(a_send_invalidates_a_window_as_it_completes, 2)
{
	uint32_t key = bound_pair(IBV_MW_TYPE_2);
	struct ibv_send_wr *wr = request(IBV_WR_SEND_WITH_INV, _i ? 200000 : 1);
	struct ibv_wc wc;

	receive_at(&far, 0, MEMORY_SIZE);
	wr->invalidate_rkey = key;
	perform(&near, wr, IBV_WC_SUCCESS);
	wc = completion(far.cq, IBV_WC_SUCCESS);
	ck_assert_uint_eq(wc.wc_flags, IBV_WC_WITH_INV);
	ck_assert_uint_eq(wc.invalidated_rkey, key);
	write_window(key, IBV_WC_REM_ACCESS_ERR);
}
END_TEST

TEST(a_peer_cannot_invalidate_a_region)
{
	struct ibv_send_wr *wr;

	make_pair(IBV_QPT_RC);
	receive_at(&far, 0, 8);
	wr = request(IBV_WR_SEND_WITH_INV, 8);
	wr->invalidate_rkey = far.mr->rkey;
	perform(&near, wr, IBV_WC_REM_ACCESS_ERR);
	completion(far.cq, IBV_WC_MW_BIND_ERR);
	ck_assert_uint_eq(far.memory[0], 0);
}
END_TEST

TEST(another_qp_cannot_invalidate_a_window)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_LOCAL_INV,
				  .invalidate_rkey = bound_pair(IBV_MW_TYPE_2) };
	struct node other = far;

	create_qp(&other, IBV_QPT_RC, 0);
	aim(other.qp, other.qp->qp_num);
	perform(&other, &wr, IBV_WC_MW_BIND_ERR);
	write_window(wr.invalidate_rkey, IBV_WC_SUCCESS);
}
END_TEST

TEST(a_local_invalidation_waits_for_the_requests_before_it)
{
	uint32_t key = bound_pair(IBV_MW_TYPE_2);

	post(&far, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND });
	post(&far, &(struct ibv_send_wr){ .opcode = IBV_WR_LOCAL_INV,
					  .send_flags = IBV_SEND_SIGNALED,
					  .invalidate_rkey = key });
	write_window(key, IBV_WC_SUCCESS);
	receive_at(&near, 0, 1);
	completion(near.cq, IBV_WC_SUCCESS);
	ck_assert_int_eq(completion(far.cq, IBV_WC_SUCCESS).opcode, IBV_WC_LOCAL_INV);
	write_window(key, IBV_WC_REM_ACCESS_ERR);
}
END_TEST

TEST(registering_again_moves_a_region_or_leaves_it_as_it_was)
{
	make_pair(IBV_QPT_RC);
	assert_fails(
		ibv_rereg_mr(far.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, (void *)4096, 8, 0),
		EFAULT);
	perform(&near, request(IBV_WR_RDMA_WRITE, 8), IBV_WC_SUCCESS);
	assert_ok(ibv_rereg_mr(far.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL,
			       far.memory + WINDOW_OFFSET, WINDOW_SIZE, 0));
	ck_assert_uint_eq(far.mr->length, WINDOW_SIZE);
	write_window(far.mr->rkey, IBV_WC_SUCCESS);
	perform(&near, request(IBV_WR_RDMA_WRITE, 8), IBV_WC_REM_ACCESS_ERR);
}
END_TEST

TEST(a_region_becomes_writable_only_if_its_pages_are)
{
	make_pair(IBV_QPT_RC);
	assert_ok(mprotect(far.memory, MEMORY_SIZE, PROT_READ));
	far.mr = ibv_reg_mr(far.pd, far.memory, MEMORY_SIZE, 0);
	assert_fails(ibv_rereg_mr(far.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_ACCESS),
		     EFAULT);
	assert_ok(mprotect(far.memory, MEMORY_SIZE, PROT_READ | PROT_WRITE));
	assert_ok(ibv_rereg_mr(far.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_ACCESS));
	perform(&near, request(IBV_WR_RDMA_WRITE, 8), IBV_WC_SUCCESS);
	ck_assert_mem_eq(far.memory, near.memory, 8);
}

/* On-demand paging */

static void page_on_demand(struct node *node, bool is_implicit)
{
	node->mr =
		ibv_reg_mr(node->pd, is_implicit ? NULL : node->memory,
			   is_implicit ? SIZE_MAX : MEMORY_SIZE, ALL_ACCESS | IBV_ACCESS_ON_DEMAND);
	ck_assert_ptr_nonnull(node->mr);
}

LOOP_TEST(pages_that_come_after_the_registration_are_used, 2)
{
	make_pair(IBV_QPT_RC);
	assert_ok(mprotect(far.memory, MEMORY_SIZE, PROT_NONE));
	page_on_demand(&near, _i);
	page_on_demand(&far, _i);
	ck_assert_ptr_eq(mmap(far.memory, MEMORY_SIZE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 far.memory);
	perform(&near, request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8), IBV_WC_SUCCESS);
	ck_assert_uint_eq(*(uint64_t *)far.memory, 1);
	perform(&near, request(IBV_WR_RDMA_WRITE, MEMORY_SIZE - 3), IBV_WC_SUCCESS);
	ck_assert_mem_eq(far.memory, near.memory, MEMORY_SIZE - 3);
	fill(far.memory, MEMORY_SIZE, 2);
	perform(&near, request(IBV_WR_RDMA_READ, MEMORY_SIZE), IBV_WC_SUCCESS);
	ck_assert_mem_eq(far.memory, near.memory, MEMORY_SIZE);
}
END_TEST

LOOP_TEST(a_missing_page_is_an_error_completion, 16)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		struct node *lacker;
		enum ibv_wc_status status;
	} cases[] = {
		{ IBV_WR_SEND, &near, IBV_WC_LOC_PROT_ERR },
		{ IBV_WR_SEND, &far, IBV_WC_REM_OP_ERR },
		{ IBV_WR_RDMA_WRITE, &near, IBV_WC_LOC_PROT_ERR },
		{ IBV_WR_RDMA_WRITE, &far, IBV_WC_REM_ACCESS_ERR },
		{ IBV_WR_RDMA_READ, &near, IBV_WC_LOC_PROT_ERR },
		{ IBV_WR_RDMA_READ, &far, IBV_WC_REM_ACCESS_ERR },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, &near, IBV_WC_LOC_PROT_ERR },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, &far, IBV_WC_REM_ACCESS_ERR },
	};
	bool is_atomic = cases[_i / 2].opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

	make_pair(IBV_QPT_RC);
	page_on_demand(cases[_i / 2].lacker, _i % 2);
	receive_at(&far, 0, MEMORY_SIZE);
	assert_ok(munmap(cases[_i / 2].lacker->memory + (is_atomic ? 0 : MEMORY_SIZE / 2),
			 getpagesize()));
	perform(&near, request(cases[_i / 2].opcode, is_atomic ? 8 : MEMORY_SIZE),
		cases[_i / 2].status);
}
END_TEST

TEST(advice_brings_pages_in)
{
	struct ibv_sge sge;
	unsigned char is_resident;

	open_node(&far);
	sge = (struct ibv_sge){ (uintptr_t)far.memory, 1, far.mr->lkey };
	ck_assert_int_eq(ibv_advise_mr(far.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &sge, 1), EINVAL);
	page_on_demand(&far, false);
	sge.lkey = far.mr->lkey;
	for (int writes = 0; writes <= 1; writes++) {
		assert_ok(ibv_advise_mr(far.pd,
					writes ? IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE
					       : IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT,
					IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1));
		assert_ok(mincore(far.memory, 1, &is_resident));
		ck_assert_int_eq(is_resident & 1, writes);
	}
	assert_ok(munmap(far.memory, 1));
	ck_assert_int_eq(ibv_advise_mr(far.pd, IBV_ADVISE_MR_ADVICE_PREFETCH,
				       IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1),
			 EFAULT);
}
END_TEST
