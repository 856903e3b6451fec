/*
 * Sizes its CQ for the signalled requests alone, though every request that is flushed completes.
 *
 * check: cq-overflow
 * status: 66
 * says: ERROR: cq-overflow: a CQ of 1 entries
 * unchecked: 0 a CQ of 1 entries has overflowed
 */
#include "../rig.h"

int main(void)
{
	open_pair(4, is_fixed ? 4 : 1);
	must(!ibv_modify_qp(sender, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
			    IBV_QP_STATE));
	for (int i = 1; i <= 4; i++)
		must(post_write(piece(mr, memory, 8), piece(mr, memory + 8, 8),
				i == 4 ? IBV_SEND_SIGNALED : 0));
	return close_all();
}
