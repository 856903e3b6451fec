/*
 * Refills its receive queue when it knows that a message has come, without having polled.
 *
 * check: queue-size
 * status: 1
 * says: refusal: queue-size: all 1 slots of the receive queue.*failed: post_receive
 */
#include "../rig.h"

int main(void)
{
	open_pair(1, 2);
	must(post_receive(piece(mr, memory + 8, 8)) && post_send(piece(mr, memory, 8)) &&
	     succeeds(send_cq));
	must(!is_fixed || succeeds(recv_cq));
	must(post_receive(piece(mr, memory + 16, 8)));
	return close_all();
}
