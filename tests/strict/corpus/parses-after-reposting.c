/*
 * Posts a buffer again, and only then looks at the message in it.
 *
 * check: posted-buffer
 * status: 1
 * says: failed: is_all
 */
#include "../rig.h"

int main(void)
{
	open_pair(1, 1);
	memset(memory, 'a', 8);
	must(post_receive(piece(mr, memory + 8, 8)) && post_send(piece(mr, memory, 8)));
	must(succeeds(send_cq) && succeeds(recv_cq));
	must(is_fixed || post_receive(piece(mr, memory + 8, 8)));
	must(is_all(memory + 8, 'a', 8));
	return close_all();
}
