/*
 * Has more signalled requests outstanding than its CQ has entries.
 *
 * check: cq-overflow
 * status: 66
 * says: ERROR: cq-overflow: a CQ of 4 entries.*created at:.*cq-too-small
 * unchecked: 0 a CQ of 4 entries has overflowed
 */
#include "../rig.h"

int main(void)
{
	open_pair(8, is_fixed ? 5 : 4);
	for (int i = 0; i < 5; i++)
		must(post_write(piece(mr, memory, 8), piece(mr, memory + 8, 8), IBV_SEND_SIGNALED));
	/* Failing the QP completes all five, one way or the other. */
	must(!ibv_modify_qp(sender, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
			    IBV_QP_STATE));
	return close_all();
}
