/*
 * Starts on its next message before the last one has completed.
 *
 * check: buffer-reuse
 * status: 66
 * says: ERROR: buffer-reuse: the 100 bytes .* changed .* SEND.*posted at:.*overwrites-send-buffer
 */
#include "../rig.h"

int main(void)
{
	open_pair(1, 1);
	for (int i = 0; i < ATTEMPTS; i++) {
		must(post_receive(piece(mr, memory + 100, 100)));
		must(post_send(piece(mr, memory, 100)));
		if (!is_fixed)
			memory[99]++;
		must(succeeds(send_cq) && succeeds(recv_cq));
		if (is_fixed)
			memory[99]++;
	}
	return close_all();
}
