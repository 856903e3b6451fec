/*
 * Takes a SEND's completion to mean that the receive's is in its CQ.
 *
 * freedom: late-completion
 * says: failed: is_fixed
 */
#include "../rig.h"

int main(void)
{
	open_pair(1, 1);
	for (int i = 0; i < CHAOS_ATTEMPTS; i++) {
		must(post_receive(piece(mr, memory + 8, 8)) && post_send(piece(mr, memory, 8)) &&
		     succeeds(send_cq));
		must(is_fixed ? succeeds(recv_cq)
			      : ibv_poll_cq(recv_cq, 1, &(struct ibv_wc){ 0 }) == 1);
	}
	return close_all();
}
