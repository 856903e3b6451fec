/*
 * Uses a path MTU of 4,096 without asking the port, whose interface has an MTU of 1,500.
 *
 * check: path-mtu
 * status: 1
 * says: refusal: path-mtu: .* the port's active MTU is only 1024.*failed: succeeds
 */
#include "../rig.h"

int main(void)
{
	open_pair(1, 1);
	restart_qp(sender, receiver, is_fixed ? IBV_MTU_1024 : IBV_MTU_4096);
	restart_qp(receiver, sender, attributes.path_mtu);
	must(post_remote(IBV_WR_RDMA_WRITE, memory, memory + 2048, 1025, IBV_SEND_SIGNALED));
	must(succeeds(send_cq));
	return close_all();
}
