/* Lets a peer WRITE one byte of a block that is registered, but has been freed. */
#include "rig.h"

int main(void)
{
	char *block = malloc(64);
	struct ibv_mr *region;

	open_pair(1, 1);
	must(region = ibv_reg_mr(pd, block, 64, RIGHTS));
	free(block);
	must(post_write(piece(mr, memory, 1), piece(region, region->addr, 1), IBV_SEND_SIGNALED));
	must(succeeds(send_cq) && !ibv_dereg_mr(region));
	return close_all();
}
