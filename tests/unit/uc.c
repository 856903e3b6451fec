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
