/*
 * Registers all of a pool at once, whatever its limit on locked memory.
 *
 * check: memlock
 * options: --limit memlock=262144
 * status: 1
 * says: refusal: memlock.*failed: pool = ibv_reg_mr.*Cannot allocate memory
 */
#include "../rig.h"

int main(void)
{
	struct ibv_mr *pool;

	open_device();
	must(pool = ibv_reg_mr(pd, map_pages(NULL, 16), (is_fixed ? 2 : 16) * PAGE, RIGHTS));
	must(!ibv_dereg_mr(pool));
	return close_all();
}
