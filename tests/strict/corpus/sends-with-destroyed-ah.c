/*
 * Keeps using an address handle that it has destroyed.
 *
 * check: use-after-destroy
 * status: 66
 * says: ERROR: use-after-destroy: the AH
 * unchecked: 1 ^failed: post.qp
 */
#include "../rig.h"

int main(void)
{
	struct ibv_ah_attr address;
	struct ibv_qp *qp;
	struct ibv_ah *ah;

	open_pair(1, 1);
	address = own_address();
	must((qp = create_qp(IBV_QPT_UD, (struct ibv_qp_cap){ 1, 1, 1, 1 })) &&
	     (ah = ibv_create_ah(pd, &address)));
	start_qp(qp, qp);
	must(is_fixed || !ibv_destroy_ah(ah));
	must(post(qp, (struct ibv_send_wr){ .opcode = IBV_WR_SEND, .wr.ud = { ah, qp->qp_num, 1 } },
		  piece(mr, memory, 8)) == is_fixed);
	must(!ibv_destroy_qp(qp) && (!is_fixed || !ibv_destroy_ah(ah)));
	return close_all();
}
