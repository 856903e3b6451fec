/*
 * Deregisters a buffer as soon as it has posted it.
 *
 * check: buffer-reuse
 * status: 66
 * says: ERROR: buffer-reuse: .* freed or deregistered
 */
#include "../rig.h"

int main(void)
{
	bool is_well = true;

	open_pair(1, 1);
	for (int i = 0; i < ATTEMPTS && is_well; i++) {
		struct ibv_mr *own = ibv_reg_mr(pd, memory, 8, 0);

		must(own && post_write(piece(own, memory, 8), piece(mr, memory + 8, 8),
				       IBV_SEND_SIGNALED));
		must(is_fixed || !ibv_dereg_mr(own));
		is_well = succeeds(send_cq);
		must(!is_fixed || (is_well && !ibv_dereg_mr(own)));
	}
	return close_all();
}
