/*
 * Leaves retry_cnt at 0, and sends before its peer is in RTR.
 *
 * check: retries
 * status: 1
 * says: failed: succeeds
 */
#include "../rig.h"

int main(void)
{
	attributes.retry_cnt = is_fixed ? 7 : 0;
	attributes.timeout = 18;
	open_pair(1, 1);
	must(setup_move_qp(receiver, &attributes, IBV_QPS_RESET, 0));
	must(post_remote(IBV_WR_RDMA_WRITE, memory, memory + 8, 8,
			 IBV_SEND_SIGNALED | IBV_SEND_INLINE));
	must(!ibv_poll_cq(send_cq, 1, &(struct ibv_wc){ 0 }));
	start_qp(receiver, sender);
	must(succeeds(send_cq));
	return close_all();
}
