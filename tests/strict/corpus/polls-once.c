/*
 * Takes a poll that has found nothing for a completion.
 *
 * check: buffer-reuse
 * status: 66
 * says: ERROR: buffer-reuse: .* changed
 */
#include "../rig.h"

int main(void)
{
	open_pair(ATTEMPTS, ATTEMPTS);
	for (int i = 0; i < ATTEMPTS; i++) {
		struct ibv_wc wc;

		must(post_write(piece(mr, memory, 8), piece(mr, memory + 8, 8), IBV_SEND_SIGNALED));
		while (!ibv_poll_cq(send_cq, 1, &wc) && is_fixed)
			continue;
		memory[0]++;
	}
	return close_all();
}
