/* verbs/short_cut.c opens only after a QP's first message, and has to close when the QP changes. */
#include "pair.h"

enum { LENGTH = 8, QUEUE_DEPTH = 8 };

static void send_one(void)
{
	receive_at(&far, 0, LENGTH);
	perform(&near, request(IBV_WR_SEND, LENGTH), IBV_WC_SUCCESS);
	completion(far.cq, IBV_WC_SUCCESS);
}

static void open_short_cut(void)
{
	make_pair(IBV_QPT_RC);
	send_one();
	send_one();
}

enum flaw { NO_LIST, TOO_MANY_SGES, TOO_MUCH_INLINE, BAD_OPCODE, FLAW_COUNT };

LOOP_TEST(a_list_is_posted_up_to_its_first_bad_request, FLAW_COUNT)
{
	struct ibv_send_wr good, bad, *refused = NULL;
	struct ibv_sge sges[3];

	open_short_cut();
	good = bad = *request(IBV_WR_SEND, LENGTH);
	good.next = &bad;
	sges[0] = sges[1] = sges[2] = *good.sg_list;
	sges[0].length = _i == TOO_MUCH_INLINE ? 1000 : LENGTH;
	bad.sg_list = _i == NO_LIST ? NULL : sges;
	bad.num_sge = _i == TOO_MANY_SGES ? 3 : 1;
	bad.send_flags |= _i == TOO_MUCH_INLINE ? IBV_SEND_INLINE : 0;
	bad.opcode = _i == BAD_OPCODE ? IBV_WR_TSO : IBV_WR_SEND;
	receive_at(&far, 0, LENGTH);
	ck_assert_int_eq(ibv_post_send(near.qp, &good, &refused), EINVAL);
	ck_assert_ptr_eq(refused, &bad);
	completion(near.cq, IBV_WC_SUCCESS);
	completion(far.cq, IBV_WC_SUCCESS);
	expect_no_completion(&near);
}

TEST(full_queues_refuse_more)
{
	struct ibv_recv_wr receive = { .num_sge = 1 };

	open_short_cut();
	receive.sg_list = request(IBV_WR_SEND, LENGTH)->sg_list;
	for (int i = 0; i < QUEUE_DEPTH; i++) {
		receive_at(&near, 0, LENGTH);
		post(&near, request(IBV_WR_SEND, LENGTH));
	}
	ck_assert_int_eq(ibv_post_recv(near.qp, &receive, &(struct ibv_recv_wr *){ NULL }), ENOMEM);
	ck_assert_int_eq(ibv_post_send(near.qp, request(IBV_WR_SEND, LENGTH),
				       &(struct ibv_send_wr *){ NULL }),
			 ENOMEM);
}

TEST(a_bad_key_fails_the_request_and_flushes_the_next)
{
	struct ibv_send_wr *wr;

	open_short_cut();
	wr = request(IBV_WR_SEND, LENGTH);
	wr->sg_list->lkey ^= 1;
	perform(&near, wr, IBV_WC_LOC_PROT_ERR);
	perform(&near, request(IBV_WR_SEND, LENGTH), IBV_WC_WR_FLUSH_ERR);
}

TEST(a_qp_in_sqd_sends_nothing_new)
{
	open_short_cut();
	move_to(near.qp, IBV_QPS_SQD);
	receive_at(&far, 0, LENGTH);
	post(&near, request(IBV_WR_SEND, LENGTH));
	expect_no_completion(&far);
	move_to(near.qp, IBV_QPS_RTS);
	completion(far.cq, IBV_WC_SUCCESS);
}

TEST(a_qp_in_the_error_state_takes_no_write)
{
	open_short_cut();
	memset(far.memory, 0, LENGTH);
	move_to(far.qp, IBV_QPS_ERR);
	post(&near, request(IBV_WR_RDMA_WRITE, LENGTH));
	expect_no_completion(&near);
	ck_assert_int_eq(far.memory[0], 0);
}

static void reset_far_and_take_it_to_rtr(void)
{
	struct ibv_qp_attr attr;

	assert_ok(ibv_query_qp(far.qp, &attr, IBV_QP_AV, &(struct ibv_qp_init_attr){ 0 }));
	move_to(far.qp, IBV_QPS_RESET);
	assert_step(setup_move_qp(far.qp, &attr, IBV_QPS_INIT,
				  IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	assert_step(setup_move_qp(far.qp, &attr, IBV_QPS_RTR,
				  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
}

TEST(a_qp_in_rtr_receives_but_takes_no_sends)
{
	make_pair(IBV_QPT_RC);
	reset_far_and_take_it_to_rtr();
	send_one();
	send_one();
	ck_assert_int_eq(ibv_post_send(far.qp, request(IBV_WR_SEND, LENGTH),
				       &(struct ibv_send_wr *){ NULL }),
			 EINVAL);
}

LOOP_TEST(a_request_from_before_a_reset_is_never_sent, 2)
{
	struct ibv_send_wr *wr;

	make_pair(IBV_QPT_RC);
	move_to(far.qp, _i ? IBV_QPS_SQD : IBV_QPS_ERR);
	wr = request(IBV_WR_SEND, LENGTH);
	wr->send_flags |= IBV_SEND_INLINE;
	post(&far, wr);
	reset_far_and_take_it_to_rtr();
	receive_at(&near, 0, LENGTH);
	send_one();
	send_one();
	expect_no_completion(&near);
	expect_no_completion(&far);
}

/* The new peer is in another shard, and so at the end of another link. */
TEST(a_qp_that_starts_again_reaches_its_new_peer)
{
	open_short_cut();
	move_to(near.qp, IBV_QPS_RESET);
	far.cq = ibv_create_cq(far.context, DEPTH, NULL, NULL, 1);
	far.qp = NULL;
	open_short_cut();
}
