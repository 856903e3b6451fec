/*
 * Drains a CQ after destroying it.
 *
 * check: use-after-destroy
 * status: 66
 * says: ERROR: use-after-destroy: the CQ
 * unchecked: 1 ^failed: ibv_poll_cq
 */
#include "../rig.h"

int main(void)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;

	open_device();
	must(cq = ibv_create_cq(context, 1, NULL, NULL, 0));
	must(is_fixed || !ibv_destroy_cq(cq));
	must(ibv_poll_cq(cq, 1, &wc) == (is_fixed ? 0 : -EINVAL));
	must(!is_fixed || !ibv_destroy_cq(cq));
	return close_all();
}
