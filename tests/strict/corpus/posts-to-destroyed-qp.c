/*
 * Sends a last message after it has destroyed the QP.
 *
 * check: use-after-destroy
 * status: 66
 * says: ERROR: use-after-destroy: the QP .*used at:.*destroyed at:.*created at:
 * unchecked: 1 ^failed: post_write
 */
#include "../rig.h"

int main(void)
{
	open_pair(1, 1);
	must(is_fixed || !ibv_destroy_qp(sender));
	must(post_write(piece(mr, memory, 8), piece(mr, memory + 8, 8), 0) == is_fixed);
	must(!is_fixed || !ibv_destroy_qp(sender));
	sender = NULL;
	return close_all();
}
