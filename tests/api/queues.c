/*
 * UC, the SQD state, the ibv_wr_* calls, extended CQs, changing a queue's size, and crowds of QPs.
 */
#include <time.h>

#include "pair.h"
#include "process.h"

TEST(uc_sends_and_writes_and_does_not_read)
{
	make_pair(IBV_QPT_UC);
	receive_at(&far, 0, MEMORY_SIZE);
	perform(&near, request(IBV_WR_SEND, 200000), IBV_WC_SUCCESS);
	ck_assert_uint_eq(completion(far.cq, IBV_WC_SUCCESS).byte_len, 200000);
	receive_at(&far, 0, 0);
	perform(&near, request(IBV_WR_RDMA_WRITE_WITH_IMM, MEMORY_SIZE), IBV_WC_SUCCESS);
	ck_assert_int_eq(completion(far.cq, IBV_WC_SUCCESS).opcode, IBV_WC_RECV_RDMA_WITH_IMM);
	ck_assert_mem_eq(far.memory, near.memory, MEMORY_SIZE);
	ck_assert_int_eq(ibv_post_send(near.qp, request(IBV_WR_RDMA_READ, 8),
				       &(struct ibv_send_wr *){ NULL }),
			 EINVAL);
}
END_TEST

TEST(uc_drops_what_it_cannot_take_and_goes_on)
{
	struct ibv_send_wr *wr;

	make_pair(IBV_QPT_UC);
	perform(&near, request(IBV_WR_SEND, 200000), IBV_WC_SUCCESS);
	wr = request(IBV_WR_RDMA_WRITE, 8);
	wr->wr.rdma.rkey++;
	perform(&near, wr, IBV_WC_SUCCESS);
	receive_at(&far, 100, 8);
	perform(&near, request(IBV_WR_SEND, 3), IBV_WC_SUCCESS);
	ck_assert_uint_eq(completion(far.cq, IBV_WC_SUCCESS).byte_len, 3);
	ck_assert_uint_eq(far.memory[0], 0);
}
END_TEST

static bool is_draining(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;

	assert_ok(ibv_query_qp(qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){ 0 }));
	ck_assert_int_eq(attr.qp_state, IBV_QPS_SQD);
	return attr.sq_draining;
}

static void start_draining(void)
{
	assert_ok(ibv_modify_qp(
		near.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 },
		IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
}

TEST(sqd_finishes_what_has_begun_and_holds_the_rest)
{
	make_pair(IBV_QPT_RC);
	post(&near, request(IBV_WR_SEND, 8));
	start_draining();
	post(&near, request(IBV_WR_RDMA_WRITE, 16));
	ck_assert(is_draining(near.qp));
	receive_at(&far, 100, 8);
	ck_assert_int_eq(completion(near.cq, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
	ck_assert_ptr_eq(expect_async(near.context, IBV_EVENT_SQ_DRAINED).element.qp, near.qp);
	ck_assert(!is_draining(near.qp));
	expect_no_completion(&near);
	move_to(near.qp, IBV_QPS_RTS);
	ck_assert_int_eq(completion(near.cq, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
}
END_TEST

LOOP_TEST(a_drained_qp_receives_and_takes_a_new_path, 2)
{
	struct ibv_qp_attr attr;

	make_pair(_i ? IBV_QPT_UC : IBV_QPT_RC);
	perform(&near, request(IBV_WR_RDMA_WRITE, 200000), IBV_WC_SUCCESS);
	start_draining();
	expect_async(near.context, IBV_EVENT_SQ_DRAINED);
	receive_at(&near, 0, 0);
	post(&far, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND });
	completion(near.cq, IBV_WC_SUCCESS);

	post(&near, request(IBV_WR_RDMA_WRITE, MEMORY_SIZE));
	assert_ok(ibv_query_qp(near.qp, &attr, IBV_QP_AV, &(struct ibv_qp_init_attr){ 0 }));
	assert_ok(ibv_modify_qp(near.qp, &(struct ibv_qp_attr){ .ah_attr = attr.ah_attr },
				IBV_QP_AV));
	move_to(near.qp, IBV_QPS_RTS);
	completion(near.cq, IBV_WC_SUCCESS);
	ck_assert_mem_eq(far.memory, near.memory, MEMORY_SIZE);
}
END_TEST

LOOP_TEST(resetting_or_destroying_a_qp_takes_away_its_flushes_and_no_others, 2)
{
	open_node(&near);
	far.context = near.context;
	far.cq = near.cq;
	make_pair(IBV_QPT_RC);
	receive_at(&near, 1, 1);
	receive_at(&far, 2, 1);
	move_to(near.qp, IBV_QPS_ERR);
	move_to(far.qp, IBV_QPS_ERR);
	if (_i)
		assert_ok(ibv_destroy_qp(near.qp));
	else
		move_to(near.qp, IBV_QPS_RESET);
	ck_assert_uint_eq(completion(near.cq, IBV_WC_WR_FLUSH_ERR).wr_id, 2);
	expect_no_completion(&near);
}
END_TEST

LOOP_TEST(only_a_reset_takes_away_a_successful_completion, 2)
{
	struct ibv_wc wc;

	make_pair(IBV_QPT_RC);
	receive_at(&far, 0, 8);
	perform(&near, request(IBV_WR_SEND, 8), IBV_WC_SUCCESS);
	if (_i)
		assert_ok(ibv_destroy_qp(far.qp));
	else
		move_to(far.qp, IBV_QPS_RESET);
	ck_assert_int_eq(ibv_poll_cq(far.cq, 1, &wc), _i);
}

/* The ibv_wr_* calls */

static struct ibv_qp_ex *start_batch(void)
{
	struct ibv_qp_ex *qp;

	create_qp(&near, IBV_QPT_RC, IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_SEND_WITH_IMM);
	make_pair(IBV_QPT_RC);
	qp = ibv_qp_to_qp_ex(near.qp);
	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

static void add_write(struct ibv_qp_ex *qp)
{
	ibv_wr_rdma_write(qp, far.mr->rkey, (uintptr_t)far.memory);
	ibv_wr_set_sge(qp, near.mr->lkey, (uintptr_t)near.memory, 8);
}

TEST(a_batch_is_posted_in_order_with_inline_data_as_it_was)
{
	struct ibv_qp_ex *qp = start_batch();
	char text[] = "abcd";

	receive_at(&far, 100, 8);
	qp->wr_id = 1;
	add_write(qp);
	qp->wr_id = 2;
	ibv_wr_send_imm(qp, 7);
	ibv_wr_set_inline_data_list(qp, 2, (struct ibv_data_buf[]){ { text + 2, 2 }, { text, 2 } });
	text[0] = 'x';
	expect_no_completion(&near);
	assert_ok(ibv_wr_complete(qp));
	ck_assert_uint_eq(completion(near.cq, IBV_WC_SUCCESS).wr_id, 1);
	ck_assert_uint_eq(completion(near.cq, IBV_WC_SUCCESS).wr_id, 2);
	ck_assert_uint_eq(completion(far.cq, IBV_WC_SUCCESS).imm_data, 7);
	ck_assert_mem_eq(far.memory, near.memory, 8);
	ck_assert_str_eq((char *)far.memory + 100, "cdab");
}
END_TEST

LOOP_TEST(a_batch_that_is_abandoned_or_fails_posts_nothing, 5)
{
	struct ibv_qp_ex *qp = start_batch();

	for (int i = 0; i < (_i == 1 ? 9 : 1); i++)
		add_write(qp);
	if (_i == 2)
		ibv_wr_send(qp);
	else if (_i == 3)
		ibv_wr_set_inline_data(qp, near.memory, 65);
	else if (_i == 4)
		ibv_wr_set_sge_list(qp, 3, (struct ibv_sge[3]){ 0 });
	if (_i == 0)
		ibv_wr_abort(qp);
	else
		ck_assert_int_eq(ibv_wr_complete(qp), _i == 1 ? ENOMEM : EINVAL);
	expect_no_completion(&near);
	ck_assert_uint_eq(far.memory[0], 0);

	ibv_wr_start(qp);
	add_write(qp);
	assert_ok(ibv_wr_complete(qp));
	completion(near.cq, IBV_WC_SUCCESS);
}
END_TEST

TEST(what_the_device_lacks_is_refused)
{
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_UC,
					    .comp_mask = IBV_QP_INIT_ATTR_PD |
							 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
					    .send_ops_flags = IBV_QP_EX_WITH_RDMA_READ };

	make_pair(IBV_QPT_RC);
	init.pd = near.pd;
	init.send_cq = init.recv_cq = near.cq;
	assert_null(ibv_create_qp_ex(near.context, &init), EOPNOTSUPP);
	assert_null(ibv_qp_to_qp_ex(near.qp), EOPNOTSUPP);
	assert_null(ibv_create_cq_ex(
			    near.context,
			    &(struct ibv_cq_init_attr_ex){ 1, .wc_flags = IBV_WC_EX_WITH_CVLAN }),
		    EOPNOTSUPP);
	assert_null(ibv_import_pd(near.context, 0), EOPNOTSUPP);
	assert_null(ibv_create_counters(near.context, &(struct ibv_counters_init_attr){ 0 }),
		    EOPNOTSUPP);
	ck_assert_int_eq(ibv_query_ece(near.qp, &(struct ibv_ece){ 0 }), EOPNOTSUPP);
}
END_TEST

/* Extended CQs */

static struct ibv_cq_ex *extended_pair(struct ibv_cq_init_attr_ex attr)
{
	struct ibv_cq_ex *cq;

	open_node(&near);
	assert_ok(ibv_destroy_cq(near.cq));
	cq = ibv_create_cq_ex(near.context, &attr);
	near.cq = ibv_cq_ex_to_cq(cq);
	make_pair(IBV_QPT_UC);
	return cq;
}

static uint64_t device_time(void)
{
	struct ibv_values_ex values = { IBV_VALUES_MASK_RAW_CLOCK };

	assert_ok(ibv_query_rt_values_ex(near.context, &values));
	return values.raw_clock.tv_sec * UINT64_C(1000000000) + values.raw_clock.tv_nsec;
}

static uint64_t wall_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

TEST(a_completion_is_stamped_by_both_clocks_when_it_happens)
{
	struct ibv_cq_ex *cq = extended_pair((struct ibv_cq_init_attr_ex){
		4, .wc_flags = IBV_WC_EX_WITH_QP_NUM | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
			       IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK });
	uint64_t device_before = device_time(), wall_before = wall_time(), device_after, wall_after;
	struct ibv_device_attr_ex device;

	post(&near, request(IBV_WR_RDMA_WRITE, 8));
	device_after = device_time();
	wall_after = wall_time();
	assert_ok(ibv_resize_cq(near.cq, 100));
	assert_ok(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
	ck_assert_uint_eq(ibv_wc_read_qp_num(cq), near.qp->qp_num);
	ck_assert(ibv_wc_read_completion_ts(cq) >= device_before &&
		  ibv_wc_read_completion_ts(cq) <= device_after);
	ck_assert(ibv_wc_read_completion_wallclock_ns(cq) >= wall_before &&
		  ibv_wc_read_completion_wallclock_ns(cq) <= wall_after);
	ck_assert_int_eq(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);

	assert_ok(ibv_query_device_ex(near.context, NULL, &device));
	ck_assert_uint_eq(device.hca_core_clock, 1000000);
	ck_assert_uint_eq(device.completion_timestamp_mask, UINT64_MAX);
}
END_TEST

TEST(a_cq_that_ignores_overruns_keeps_the_latest)
{
	extended_pair((struct ibv_cq_init_attr_ex){ 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
						    .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN });
	for (int i = 0; i < 5; i++)
		post(&near, &(struct ibv_send_wr){ i, .opcode = IBV_WR_SEND,
						   .send_flags = IBV_SEND_SIGNALED });
	ck_assert_uint_eq(completion(near.cq, IBV_WC_SUCCESS).wr_id, 5 - near.cq->cqe);
	ck_assert(!is_readable(near.context->async_fd, 0));
}
END_TEST

TEST(a_shared_queue_grows_with_its_entries_in_order)
{
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC };
	struct ibv_recv_wr *refused;

	open_node(&far);
	init.send_cq = init.recv_cq = far.cq;
	init.srq = ibv_create_srq(far.pd, &(struct ibv_srq_init_attr){ .attr = { 2, 1 } });
	far.qp = ibv_create_qp(far.pd, &init);
	make_pair(IBV_QPT_RC);
	for (int i = 0; i < 3; i++)
		ck_assert_int_eq(ibv_post_srq_recv(init.srq, &(struct ibv_recv_wr){ i }, &refused),
				 i < 2 ? 0 : ENOMEM);
	ck_assert_int_eq(ibv_modify_srq(init.srq, &(struct ibv_srq_attr){ 1 }, IBV_SRQ_MAX_WR),
			 EINVAL);
	assert_ok(ibv_modify_srq(init.srq, &(struct ibv_srq_attr){ 3 }, IBV_SRQ_MAX_WR));
	assert_ok(ibv_post_srq_recv(init.srq, &(struct ibv_recv_wr){ 2 }, &refused));
	for (int i = 0; i < 3; i++) {
		perform(&near, request(IBV_WR_SEND, 0), IBV_WC_SUCCESS);
		ck_assert_uint_eq(completion(far.cq, IBV_WC_SUCCESS).wr_id, i);
	}
}
END_TEST

enum { CROWD = 512 };

static struct ibv_qp *crowd[CROWD];

/* Each QP gives up after one retransmission, which takes about 12 ms. */
static void connect_crowd(int fd)
{
	struct ibv_qp_attr hasty = { .qp_state = IBV_QPS_SQD, .timeout = 1 };

	open_node(&near);
	assert_ok(ibv_resize_cq(near.cq, CROWD));
	for (int i = 0; i < CROWD; i++) {
		create_qp(&near, IBV_QPT_RC, 0);
		crowd[i] = near.qp;
		tell(fd, near.qp->qp_num);
		aim(near.qp, hear(fd));
		move_to(near.qp, IBV_QPS_SQD);
		assert_ok(ibv_modify_qp(near.qp, &hasty,
					IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT));
		move_to(near.qp, IBV_QPS_RTS);
	}
}

static void serve_crowd_but_the_first(int parent, uint16_t unused)
{
	connect_crowd(parent);
	assert_ok(ibv_destroy_qp(crowd[0]));
	tell(parent, (uintptr_t)near.memory);
	tell(parent, near.mr->rkey);
	hear(parent);
}

static void read_from(uint64_t index, uint64_t address, uint32_t rkey)
{
	struct ibv_sge sge = { (uintptr_t)near.memory, MEMORY_SIZE, near.mr->lkey };
	struct ibv_send_wr wr = { .wr_id = index,
				  .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = IBV_WR_RDMA_READ,
				  .send_flags = IBV_SEND_SIGNALED,
				  .wr.rdma = { address, rkey } };

	assert_ok(ibv_post_send(crowd[index], &wr, &(struct ibv_send_wr *){ NULL }));
}

/* The others read again and again, so the link is full until the first QP has failed. */
TEST(in_a_crowd_of_reads_only_the_one_that_nobody_answers_times_out)
{
	struct process peer = spawn(serve_crowd_but_the_first, 0);
	uint64_t address, rkey;
	bool has_failed = false;
	struct ibv_wc wc;

	connect_crowd(peer.fd);
	address = hear(peer.fd);
	rkey = hear(peer.fd);
	for (int i = CROWD - 1; i >= 0; i--)
		read_from(i, address, rkey);
	for (int pending = CROWD; pending;) {
		if (ibv_poll_cq(near.cq, 1, &wc) != 1)
			continue;
		ck_assert_int_eq(wc.status, wc.wr_id ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
		has_failed |= wc.wr_id == 0;
		if (has_failed)
			pending--;
		else
			read_from(wc.wr_id, address, rkey);
	}
	tell(peer.fd, 0);
	join(peer);
}
