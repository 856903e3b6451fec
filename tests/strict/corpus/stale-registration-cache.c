/*
 * Looks a region up by address, though that address has since been mapped and registered anew.
 *
 * check: stale-memory
 * status: 66
 * says: ERROR: stale-memory: .* read 8 bytes .* replaced by another mapping
 * unchecked: 1 in use after it was replaced.*failed: next_status
 */
#include "../rig.h"

int main(void)
{
	char *buffer = map_pages(NULL, 1);
	struct ibv_mr *cached, *fresh;

	open_pair(1, 1);
	must(cached = ibv_reg_mr(pd, buffer, PAGE, 0));
	must(fresh = ibv_reg_mr(pd, map_pages(buffer, 1), PAGE, 0));
	must(!is_fixed || !ibv_dereg_mr(cached));
	must(post_write(piece(is_fixed ? fresh : cached, buffer, 8), piece(mr, memory, 8),
			IBV_SEND_SIGNALED));
	must(next_status(send_cq) == (is_fixed ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR));
	must((is_fixed || !ibv_dereg_mr(cached)) && !ibv_dereg_mr(fresh));
	return close_all();
}
