/*
 * Follows a READ with a WRITE to the same bytes, without a fence.
 *
 * freedom: late-read
 * says: failed: succeeds.* is_all
 */
#include "../rig.h"

int main(void)
{
	char *remote = memory + 100;

	open_pair(2, 2);
	for (int value = 1; value <= CHAOS_ATTEMPTS; value++) {
		must(post_remote(IBV_WR_RDMA_READ, memory, remote, 8, 0));
		must(post_remote(IBV_WR_RDMA_WRITE, memset(memory + 8, value, 8), remote, 8,
				 IBV_SEND_SIGNALED | (is_fixed ? IBV_SEND_FENCE : 0)));
		must(succeeds(send_cq) && is_all(memory, value - 1, 8));
	}
	return close_all();
}
