/*
 * Asks for completions, but takes the arrival of a message to mean that its slot is free.
 *
 * check: queue-size
 * status: 1
 * says: failed: post_send.*Cannot allocate memory
 */
#include "../rig.h"

int main(void)
{
	open_pair(4, 64);
	for (int i = 0; i < 5; i++) {
		must(post_receive(piece(mr, memory + 8, 8)));
		must(post_send(piece(mr, memory, 8)));
		must(succeeds(recv_cq));
		if (is_fixed)
			must(succeeds(send_cq));
	}
	return close_all();
}
