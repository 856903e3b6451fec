/*
 * Waits for a WRITE's first byte, in place of its last.
 *
 * freedom: late-write
 * says: failed: is_all
 */
#include "../rig.h"

int main(void)
{
	enum { LENGTH = 64 };
	char *target = memory + LENGTH;

	open_pair(2, 1);
	for (int value = 1; value <= CHAOS_ATTEMPTS; value++) {
		must(post_remote(IBV_WR_RDMA_WRITE, memset(memory, value, LENGTH), target, LENGTH,
				 0));
		while (__atomic_load_n(&target[is_fixed ? LENGTH - 1 : 0], __ATOMIC_ACQUIRE) !=
		       value)
			continue;
		/* A poll waits for the device to finish with a packet. */
		must(!ibv_poll_cq(recv_cq, 1, &(struct ibv_wc){ 0 }));
		must(is_all(target, value, LENGTH));
		must(post_remote(IBV_WR_RDMA_WRITE, memory, target, 0, IBV_SEND_SIGNALED));
		must(succeeds(send_cq));
	}
	return close_all();
}
