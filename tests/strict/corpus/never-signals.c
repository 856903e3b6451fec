/*
 * Never asks for a completion, so no slot of its send queue is ever freed.
 *
 * check: queue-size
 * status: 1
 * says: failed: post_write.*Cannot allocate memory
 */
#include "../rig.h"

int main(void)
{
	open_pair(4, 4);
	for (int i = 1; i <= 12; i++) {
		bool signals = is_fixed && i % 4 == 0;

		must(post_write(piece(mr, memory, 8), piece(mr, memory + 8, 8),
				signals ? IBV_SEND_SIGNALED : 0));
		must(!signals || succeeds(send_cq));
		usleep(5000);
	}
	return close_all();
}
