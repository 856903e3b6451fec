/*
 * Asks for a huge CQ without looking at max_cqe.
 *
 * check: limits
 * status: 1
 * says: failed: send_cq = .*Invalid argument
 */
#include "../rig.h"

int main(void)
{
	struct ibv_device_attr device;

	open_device();
	must(!ibv_query_device(context, &device));
	must(send_cq = ibv_create_cq(context, is_fixed ? device.max_cqe : 1 << 22, NULL, NULL, 0));
	return close_all();
}
