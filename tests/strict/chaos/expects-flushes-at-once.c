/*
 * Moves a QP to ERR, and takes the flushes of its receives to be in the CQ when that call returns.
 *
 * freedom: late-completion
 * says: failed: is_fixed
 */
#include "../rig.h"

int main(void)
{
	open_pair(1, 1);
	for (int i = 0; i < CHAOS_ATTEMPTS; i++) {
		must(post_receive(piece(mr, memory, 8)));
		must(setup_move_qp(receiver, &attributes, IBV_QPS_ERR, 0));
		must(is_fixed ? next_status(recv_cq) == IBV_WC_WR_FLUSH_ERR
			      : ibv_poll_cq(recv_cq, 1, &(struct ibv_wc){ 0 }) == 1);
		restart_qp(receiver, sender, IBV_MTU_1024);
	}
	return close_all();
}
