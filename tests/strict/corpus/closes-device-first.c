/*
 * Closes the device before it has deregistered its memory.
 *
 * check: use-after-destroy
 * status: 66
 * says: ERROR: use-after-destroy: the device context
 * unchecked: 1 ^failed: ibv_dereg_mr
 */
#include "../rig.h"

int main(void)
{
	open_device();
	if (is_fixed)
		return close_all();
	must(!ibv_close_device(context));
	must(ibv_dereg_mr(mr) == EINVAL);
	return 0;
}
