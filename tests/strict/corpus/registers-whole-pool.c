/*
 * Registers all of a pool at once, whatever its limit on locked memory.
 *
 * check: memlock
 * status: 1
 * says: failed: pool = ibv_reg_mr.*Cannot allocate memory
 */
#include "../rig.h"

int main(void)
{
	struct ibv_mr *pool;

	must(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 4 * PAGE, 4 * PAGE }));
	open_device();
	must(pool = ibv_reg_mr(pd, map_pages(NULL, 16), (is_fixed ? 2 : 16) * PAGE, RIGHTS));
	must(!ibv_dereg_mr(pool));
	return close_all();
}
