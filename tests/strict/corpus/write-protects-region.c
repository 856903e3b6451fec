/*
 * Makes memory read-only while a peer may still write to it.
 *
 * check: stale-memory
 * status: 66
 * says: ERROR: stale-memory: a peer wants to write .* write-protected
 * unchecked: 1 ^failed: next_status
 */
#include "../rig.h"

int main(void)
{
	char *target = map_pages(NULL, 1);
	struct ibv_mr *own;

	open_pair(1, 1);
	must(own = ibv_reg_mr(pd, target, PAGE, RIGHTS));
	must(is_fixed || !mprotect(target, PAGE, PROT_READ));
	must(post_write(piece(mr, memory, 8), piece(own, target, 8), IBV_SEND_SIGNALED));
	must(next_status(send_cq) == (is_fixed ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR));
	must(!ibv_dereg_mr(own) && !mprotect(target, PAGE, PROT_READ));
	return close_all();
}
