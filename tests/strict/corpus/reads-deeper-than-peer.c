/*
 * Has more READs in flight than its peer's max_dest_rd_atomic.
 *
 * check: read-depth
 * status: 1
 * says: refusal: read-depth: 3 READs.*failed: succeeds
 */
#include "../rig.h"

int main(void)
{
	attributes.max_rd_atomic = is_fixed ? 2 : 4;
	attributes.max_dest_rd_atomic = 2;
	open_pair(4, 4);
	/* A QP in SQD holds them back, so that they leave together. */
	must(setup_move_qp(sender, &attributes, IBV_QPS_SQD, 0));
	for (int i = 0; i < 4; i++)
		must(post_remote(IBV_WR_RDMA_READ, memory + 8 * i, memory + 100, 8,
				 IBV_SEND_SIGNALED));
	must(setup_move_qp(sender, &attributes, IBV_QPS_RTS, 0));
	for (int i = 0; i < 4; i++)
		must(succeeds(send_cq));
	return close_all();
}
