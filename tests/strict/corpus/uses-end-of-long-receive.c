/*
 * Takes a long SEND's completion to mean that its receive is done, and reads the end of that.
 *
 * check: posted-buffer
 * status: 1
 * says: failed: is_all
 */
#include "../rig.h"

enum { PAGES = 16, LENGTH = PAGES * PAGE };

int main(void)
{
	char *received = map_pages(NULL, 2 * PAGES), *sent = received + LENGTH;
	struct ibv_mr *both;

	open_pair(2, 2);
	must(both = ibv_reg_mr(pd, received, 2 * LENGTH, RIGHTS));
	memset(sent, 'a', LENGTH);
	must(post_receive(piece(both, received, LENGTH)));
	must(post_send(piece(both, sent, LENGTH)) && succeeds(send_cq));
	must(!is_fixed || succeeds(recv_cq));
	must(is_all(received + LENGTH - 8, 'a', 8));
	must(!ibv_dereg_mr(both));
	return close_all();
}
