/*
 * A QP that changes state or starts again, while packets for it wait in a link. They wait because
 * its process has just polled, so nothing wakes the loop for them.
 */
#include <unistd.h>

#include "pair.h"
#include "process.h"

/* A round proves nothing if the loop gets to the packet first, so there are several. */
enum { ROUNDS = 10 };

static int other; /* the socket to the other process */

static void meet(void)
{
	tell(other, 0);
	hear(other);
}

/* Create a QP, and return the QPN of the process at the other end of @fd. */
static uint32_t create_and_swap(int fd)
{
	other = fd;
	create_qp(&near, IBV_QPT_RC, 0);
	tell(other, near.qp->qp_num);
	return hear(other);
}

static void restart(uint32_t peer)
{
	move_to(near.qp, IBV_QPS_RESET);
	aim(near.qp, peer);
}

static void poll_in_vain(void)
{
	struct ibv_wc wc;

	for (int i = 0; i < 100; i++)
		ck_assert_int_eq(ibv_poll_cq(near.cq, 1, &wc), 0);
}

static void send_bytes(uint8_t value, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)memset(near.memory, value, length), length,
			       near.mr->lkey };

	post(&near, &(struct ibv_send_wr){ .sg_list = &sge,
					   .num_sge = 1,
					   .opcode = IBV_WR_SEND,
					   .send_flags = IBV_SEND_SIGNALED });
}

static void send_across_a_reset(int parent, uint16_t unused)
{
	uint32_t peer = create_and_swap(parent);

	for (int i = 0; i < ROUNDS; i++) {
		restart(peer);
		meet();
		/* In the first round our ring may not have reached the receiver yet. */
		if (i)
			send_bytes('o', 8);
		restart(peer);
		meet();
		meet();
		send_bytes('n', 8);
		completion(near.cq, IBV_WC_SUCCESS);
	}
}

TEST(a_message_from_before_a_reset_does_not_reach_the_new_connection)
{
	struct process sender = spawn(send_across_a_reset, 0);
	uint32_t peer = create_and_swap(sender.fd);

	for (int i = 0; i < ROUNDS; i++) {
		restart(peer);
		poll_in_vain();
		meet();
		meet();
		restart(peer);
		receive_at(&near, 0, 8);
		meet();
		completion(near.cq, IBV_WC_SUCCESS);
		ck_assert_int_eq(near.memory[0], 'n');
	}
	join(sender);
}

static void send_to_a_failing_qp(int parent, uint16_t unused)
{
	uint32_t peer = create_and_swap(parent);

	for (int i = 0; i < ROUNDS; i++) {
		restart(peer);
		meet();
		send_bytes('x', 2048);
		meet();
		completion(near.cq, IBV_WC_SUCCESS);
	}
}

TEST(a_message_that_was_sent_before_the_move_to_err_is_received_and_acknowledged)
{
	struct process sender = spawn(send_to_a_failing_qp, 0);
	uint32_t peer = create_and_swap(sender.fd);

	for (int i = 0; i < ROUNDS; i++) {
		restart(peer);
		receive_at(&near, 0, 2048);
		poll_in_vain();
		meet();
		meet();
		/* In the first round the sender's ring may not have reached us yet. */
		if (i)
			move_to(near.qp, IBV_QPS_ERR);
		completion(near.cq, IBV_WC_SUCCESS);
	}
	join(sender);
}

TEST(a_query_gives_the_next_psns_from_which_a_peer_can_start_again)
{
	struct ibv_qp_attr attr;

	make_pair(IBV_QPT_RC);
	for (int i = 0; i < 3; i++)
		perform(&near, request(IBV_WR_RDMA_WRITE, 8), IBV_WC_SUCCESS);
	assert_ok(ibv_query_qp(near.qp, &attr, IBV_QP_SQ_PSN, &(struct ibv_qp_init_attr){ 0 }));
	ck_assert(attr.sq_psn == 3 && attr.rq_psn == 0);
	assert_ok(ibv_query_qp(far.qp, &attr, IBV_QP_RQ_PSN, &(struct ibv_qp_init_attr){ 0 }));
	ck_assert(attr.sq_psn == 0 && attr.rq_psn == 3);
}
