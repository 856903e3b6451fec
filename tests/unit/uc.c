/* UC under loss. */
#include "harness.h"
#include "rc_sim.h"

enum { UC = TRANSPORT_UC << 5, SIZE = 3 * SIM_SEGMENT };

LOOP_TEST(a_lost_packet_costs_its_message_and_leaves_the_receive_for_the_next, 3)
{
	network.is_unreliable = true;
	network.drop_opcode = UC | (OP_SEND_FIRST + _i);
	rc_sim_connect();
	memset(a.memory, 1, SIZE);
	memset(a.memory + SIZE, 2, SIZE);
	rc_sim_post_recv(0, SIZE);
	rc_sim_post_recv(SIZE, SIZE);
	rc_sim_post(rc_sim_request(IBV_WR_SEND, 0, SIZE));
	rc_sim_post(rc_sim_request(IBV_WR_SEND, SIZE, SIZE));
	rc_sim_run(1000);

	ck_assert_uint_eq(a.send_count, 2);
	ck_assert_uint_eq(b.recv_count, 1);
	ck_assert_uint_eq(b.recvs[0].wr_id, 0);
	ck_assert_uint_eq(b.recvs[0].byte_len, SIZE);
	ck_assert_mem_eq(b.memory, a.memory + SIZE, SIZE);
	ck_assert_uint_eq(network.sent[UC | OP_SEND_FIRST], 2);
	ck_assert_uint_eq(network.sent[OP_ACK] + network.sent[UC | OP_ACK], 0);
}
END_TEST

TEST(a_send_error_stops_only_the_send_queue_until_the_program_resumes_it)
{
	struct ibv_qp_attr resume = { .qp_state = IBV_QPS_RTS };
	struct packet arrival = { OP_SEND_ONLY, TRANSPORT_UC };

	network.is_unreliable = true;
	rc_sim_connect();
	ck_assert_int_eq(qp_post_recv(&a.qp, &(struct ibv_recv_wr){ 0 }), 0);
	rc_sim_post(rc_sim_request(IBV_WR_SEND, SIM_MEMORY, 8));
	rc_sim_post(rc_sim_request(IBV_WR_SEND, 0, SIZE));
	rc_sim_run(0);
	rc_sim_post(rc_sim_request(IBV_WR_SEND, 0, 8));
	ck_assert_int_eq(a.qp.attr.qp_state, IBV_QPS_SQE);
	ck_assert_int_eq(a.sends[0].status, IBV_WC_LOC_PROT_ERR);
	ck_assert_int_eq(a.sends[1].status, IBV_WC_WR_FLUSH_ERR);
	ck_assert_int_eq(a.sends[2].status, IBV_WC_WR_FLUSH_ERR);
	ck_assert(qp_receive(&a.qp, &arrival, &a.qp.path));
	ck_assert(a.recv_count == 1 && a.recvs[0].status == IBV_WC_SUCCESS);

	ck_assert_int_eq(qp_check_modify(&a.qp, &resume, IBV_QP_STATE), 0);
	qp_modify(&a.qp, &resume, IBV_QP_STATE);
	rc_sim_post_recv(0, SIZE);
	rc_sim_post(rc_sim_request(IBV_WR_SEND, 0, SIZE));
	rc_sim_run(0);
	ck_assert(b.recv_count == 1 && b.recvs[0].byte_len == SIZE);
}
END_TEST
