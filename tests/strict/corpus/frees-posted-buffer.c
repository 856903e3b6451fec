/*
 * Frees a buffer that is still posted, and that the allocator keeps mapped.
 *
 * check: posted-buffer
 * status: 66
 * says: ERROR: posted-buffer: the block .* is freed.*freed at:.*frees-posted-buffer.*posted at:
 */
#include "../rig.h"

int main(void)
{
	char *block = malloc(100);
	struct ibv_mr *region;

	open_pair(1, 1);
	must((region = ibv_reg_mr(pd, block, 100, RIGHTS)) &&
	     post_receive(piece(region, block, 100)));
	must(!is_fixed || !ibv_dereg_mr(region));
	free(block);
	must(is_fixed || !ibv_dereg_mr(region));
	return close_all();
}
