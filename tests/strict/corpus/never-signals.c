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
	memory[0] = true;
	for (int i = 1; i <= 12; i++) {
		bool signals = is_fixed && i % 4 == 0;
		char *has_landed = &memory[i];

		must(post_write(piece(mr, memory, 1), piece(mr, has_landed, 1),
				signals ? IBV_SEND_SIGNALED : 0));
		must(!signals || succeeds(send_cq));
		while (!__atomic_load_n(has_landed, __ATOMIC_ACQUIRE))
			usleep(1000);
	}
	return close_all();
}
