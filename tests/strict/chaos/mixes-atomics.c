/*
 * Adds to one counter with the CPU's atomics and with the device's.
 *
 * freedom: late-write
 * options: --fault delay=1ms
 * says: failed: counters
 */
#include "../rig.h"

int main(void)
{
	uint64_t *counters = (uint64_t *)memory, own = 0;

	open_pair(1, 1);
	for (int i = 0; i < CHAOS_ATTEMPTS; i++) {
		must(post_remote(IBV_WR_ATOMIC_FETCH_AND_ADD, memory + 100, counters, 8,
				 IBV_SEND_SIGNALED));
		for (; !ibv_poll_cq(send_cq, 1, &(struct ibv_wc){ 0 }); own++)
			__atomic_fetch_add(&counters[is_fixed], 1, __ATOMIC_SEQ_CST);
	}
	must(counters[0] + counters[1] == own + CHAOS_ATTEMPTS);
	return close_all();
}
