/*
 * Unmaps a buffer that is still posted as a receive.
 *
 * check: stale-memory
 * status: 66
 * says: ERROR: stale-memory: .* write 8 bytes .* unmapped.*registered at:.*unmaps-posted-receive
 * unchecked: 1 in use after it was unmapped.*failed: next_status
 */
#include "../rig.h"

int main(void)
{
	char *buffer = map_pages(NULL, 1);
	struct ibv_mr *own;

	open_pair(1, 1);
	must((own = ibv_reg_mr(pd, buffer, PAGE, RIGHTS)) && post_receive(piece(own, buffer, 8)));
	must(is_fixed || !munmap(buffer, PAGE));
	must(post_send(piece(mr, memory, 8)));
	must(next_status(recv_cq) == (is_fixed ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR));
	must(!ibv_dereg_mr(own));
	return close_all();
}
