/*
 * Lets each end choose its own path MTU.
 *
 * check: path-mtu
 * status: 1
 * says: refusal: path-mtu: .* path MTU of 512, and refuses a message of 513 bytes.*failed: succeeds
 */
#include "../rig.h"

int main(void)
{
	open_pair(1, 1);
	restart_qp(receiver, sender, is_fixed ? IBV_MTU_1024 : IBV_MTU_512);
	for (uint32_t length = 512; length <= 513; length++) {
		must(post_remote(IBV_WR_RDMA_WRITE, memory, memory + 1024, length,
				 IBV_SEND_SIGNALED));
		must(succeeds(send_cq));
	}
	return close_all();
}
