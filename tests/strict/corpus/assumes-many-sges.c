/*
 * Asks for 16 SGEs without looking at max_sge, on an adapter that has 4.
 *
 * check: none
 * options: --limit inline=220,sge=4
 * status: 1
 * says: failed: qp = .*Invalid argument
 */
#include "../rig.h"

int main(void)
{
	struct ibv_device_attr device;
	struct ibv_qp *qp;

	open_pair(1, 1);
	must(!ibv_query_device(context, &device));
	must(qp = create_qp(IBV_QPT_RC,
			    (struct ibv_qp_cap){ 1, 1, is_fixed ? device.max_sge : 16, 1 }));
	must(!ibv_destroy_qp(qp));
	return close_all();
}
