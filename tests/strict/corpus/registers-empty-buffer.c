/*
 * Registers a message without looking at whether it is empty.
 *
 * check: empty-region
 * status: 1
 * says: refusal: empty-region.*failed: region = .*Invalid argument
 */
#include "../rig.h"

int main(void)
{
	struct ibv_mr *region;

	open_device();
	must(region = ibv_reg_mr(pd, memory, is_fixed ? 1 : 0, RIGHTS));
	must(!ibv_dereg_mr(region));
	return close_all();
}
