/*
 * Deregisters a region on an error path, and again on the way out.
 *
 * check: use-after-destroy
 * status: 66
 * says: ERROR: use-after-destroy: the MR
 * unchecked: 99 Invalid .*ibv_dereg_mr.*free'd
 */
#include "../rig.h"

int main(void)
{
	open_device();
	must(!ibv_dereg_mr(mr));
	must(is_fixed || ibv_dereg_mr(mr) == EINVAL);
	mr = NULL;
	return close_all();
}
