/*
 * Needs more inline data than adapters have, and does not fall back to less.
 *
 * check: limits
 * status: 1
 * says: refusal: limits: max_inline_data is 1024.*failed: qp: Invalid argument
 * twin: refusal: limits
 */
#include "../rig.h"

int main(void)
{
	struct ibv_qp_cap cap = { 1, 1, 1, 1, 1024 };
	struct ibv_qp *qp;

	open_pair(1, 1);
	while (!(qp = create_qp(IBV_QPT_RC, cap)) && is_fixed && cap.max_inline_data)
		cap.max_inline_data /= 2;
	must(qp);
	must(!ibv_destroy_qp(qp));
	return close_all();
}
