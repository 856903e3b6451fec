/*
 * Clears a buffer after posting it, when a message may have landed there.
 *
 * check: posted-buffer
 * status: 66
 * says: ERROR: posted-buffer: the program wrote .* for the receive.*posted
 * at:.*clears-posted-buffer
 */
#include "../rig.h"

int main(void)
{
	open_pair(1, 1);
	must(post_receive(piece(mr, memory + 8, 8)));
	memset(memory + 8, 0, is_fixed ? 0 : 8);
	must(post_send(piece(mr, memory, 8)) && succeeds(send_cq) && succeeds(recv_cq));
	return close_all();
}
