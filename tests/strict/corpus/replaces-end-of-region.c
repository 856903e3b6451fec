/*
 * Maps something else over the end of a region. A WRITE to all of it must then change nothing.
 *
 * check: stale-memory
 * status: 66
 * says: ERROR: stale-memory: a peer wants to write .* replaced by another mapping
 * unchecked: 1 in use after it was replaced.*failed: next_status
 */
#include "../rig.h"

int main(void)
{
	char *source = memset(map_pages(NULL, 2), 's', 2 * PAGE), *target = map_pages(NULL, 2);
	struct ibv_mr *from, *to;

	open_pair(1, 1);
	must((from = ibv_reg_mr(pd, source, 2 * PAGE, 0)) &&
	     (to = ibv_reg_mr(pd, target, 2 * PAGE, RIGHTS)));
	map_pages(target + PAGE, 1);
	if (is_fixed)
		must(!ibv_rereg_mr(to, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, target, 2 * PAGE, 0));
	must(post_write(piece(from, source, 2 * PAGE), piece(to, target, 2 * PAGE),
			IBV_SEND_SIGNALED));
	must(next_status(send_cq) == (is_fixed ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR));
	must(is_fixed ? !memcmp(target, source, 2 * PAGE) : !memchr(target, 's', 2 * PAGE));
	must(!ibv_dereg_mr(from) && !ibv_dereg_mr(to));
	return close_all();
}
