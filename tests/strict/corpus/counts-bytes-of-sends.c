/*
 * Adds up the byte_len of send completions, which adapters leave undefined.
 *
 * check: scramble
 * status: 1
 * says: failed: sent == 8
 */
#include "../rig.h"

int main(void)
{
	uint32_t sent;

	open_pair(1, 1);
	must(post_receive(piece(mr, memory + 8, 8)) && post_send(piece(mr, memory, 8)));
	sent = next_completion(is_fixed ? recv_cq : send_cq).byte_len;
	must(sent == 8);
	return close_all();
}
