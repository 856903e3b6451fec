/*
 * Fills an SRQ to a round number, and not to the size that it was given.
 *
 * check: queue-size
 * status: 1
 * says: failed: !ibv_post_srq_recv
 */
#include "../rig.h"

int main(void)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 100, .max_sge = 1 } };
	struct ibv_recv_wr wr = { 0 }, *bad;
	struct ibv_srq *srq;

	open_device();
	must(srq = ibv_create_srq(pd, &init));
	for (uint32_t i = 0; i < (is_fixed ? init.attr.max_wr : 128); i++)
		must(!ibv_post_srq_recv(srq, &wr, &bad));
	must(!ibv_destroy_srq(srq));
	return close_all();
}
