/*
 * Reuses a small header at once, which is allowed only if it was sent inline.
 *
 * check: buffer-reuse
 * status: 66
 * says: ERROR: buffer-reuse: the 8 bytes .* changed .* WRITE
 */
#include "../rig.h"

int main(void)
{
	open_pair(1, 1);
	for (int i = 0; i < ATTEMPTS; i++) {
		must(post_write(piece(mr, memory, 8), piece(mr, memory + 8, 8),
				IBV_SEND_SIGNALED | (is_fixed ? IBV_SEND_INLINE : 0)));
		memory[0]++;
		must(succeeds(send_cq));
	}
	return close_all();
}
