/*
 * Leaves retry_cnt at 0, so that one lost packet ends the connection.
 *
 * freedom: lost-packet
 * says: failed: succeeds
 */
#include "../rig.h"

int main(void)
{
	attributes.retry_cnt = is_fixed ? 1 : 0;
	open_pair(1, 1);
	for (int i = 0; i < CHAOS_ATTEMPTS; i++) {
		must(post_remote(IBV_WR_RDMA_WRITE, memory, memory + 8, 8, IBV_SEND_SIGNALED));
		must(succeeds(send_cq));
	}
	return close_all();
}
