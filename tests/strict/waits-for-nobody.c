/*
 * Writes to a QP that is in RESET, with the timeout that its argument gives, and prints the status.
 */
#include "rig.h"

int main(int argc, char **argv)
{
	must(argc == 2);
	attributes.timeout = strtoul(argv[1], NULL, 10);
	attributes.retry_cnt = 7;
	open_pair(1, 1);
	must(setup_move_qp(receiver, &attributes, IBV_QPS_RESET, 0));
	must(post_remote(IBV_WR_RDMA_WRITE, memory, memory + 8, 8, IBV_SEND_SIGNALED));
	puts(ibv_wc_status_str(next_status(send_cq)));
	return close_all();
}
