/*
 * Takes a later SEND's arrival to mean that its READ is done, and uses the result.
 *
 * check: posted-buffer
 * status: 1
 * says: failed: is_all
 */
#include "../rig.h"

int main(void)
{
	open_pair(2, 2);
	memset(memory + 8, 'a', 8);
	must(post_receive(piece(mr, memory + 100, 8)));
	must(post_remote(IBV_WR_RDMA_READ, memory, memory + 8, 8, IBV_SEND_SIGNALED));
	must(post_send(piece(mr, memory + 8, 8)) && succeeds(recv_cq));
	/* Changing a QP makes it take the answers that have come. */
	must(setup_move_qp(sender, &attributes, IBV_QPS_RTS, 0));
	must(!is_fixed || succeeds(send_cq));
	must(is_all(memory, 'a', 8));
	return close_all();
}
