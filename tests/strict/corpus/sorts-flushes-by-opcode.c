/*
 * Tells flushed receives from sends by their opcode, which is valid only on success.
 *
 * check: scramble
 * status: 1
 * says: failed: is_fixed
 */
#include "../rig.h"

int main(void)
{
	struct ibv_wc wc;

	open_pair(1, 1);
	must(post_receive(piece(mr, memory, 8)) &&
	     setup_move_qp(receiver, &attributes, IBV_QPS_ERR, 0));
	wc = next_completion(recv_cq);
	must(is_fixed ? wc.qp_num == receiver->qp_num : wc.opcode & IBV_WC_RECV);
	return close_all();
}
